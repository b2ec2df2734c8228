# Noise-free problems with exact answers: a kink, a jump, a sharpening bend and a smooth control.
name: economics
problems: [borrowing_limit, retirement, black_scholes, brock_mirman]
modes: [teaching]
seeds: 10

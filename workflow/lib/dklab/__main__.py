from dklab.cli.main import main

main()

# For `snakemake --sdm conda`. The versions are those of requirements.lock, because a job refuses
# to run with other libraries than its study was planned with.
channels: [conda-forge]
dependencies:
  - python=3.15
  - pip
  - pip:
      - charset-normalizer==3.5.3
      - filelock==4.7.0
      - fsspec==2026.9.0
      - gpytorch==1.16
      - Jinja2==3.1.6
      - jsonschema==4.26.0
      - linear_operator==0.6.2
      - matplotlib==3.11.2
      - narwhals==2.31.0
      - numpy==2.6.0
      - pandas==3.1.2
      - plotly==7.3.0
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - python-calamine==0.12.0
      - PyYAML==6.0.5
      - safetensors==0.8.0
      - scikit-learn==1.10.0
      - scipy==1.18.1
      - seaborn==0.13.2
      - snakemake==9.27.2
      - threadpoolctl==3.8.0
      - torch==2.16.0
      - tqdm==4.70.2

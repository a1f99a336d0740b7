site_name: Feint
site_description: Adversarial robustness and black-box transfer for skeleton and image classifiers
site_dir: build/site
use_directory_urls: false  # so that the pages also open as local files
strict: true

theme:
  name: material
  font: false  # system fonts: no request to a font server
  features: [content.code.copy, navigation.sections]

extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - gen-files:
      scripts: [scripts/generate_reference.py]
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options:
              warnings: false  # Ruff and mypy check docstrings and annotations
            filters: ["!^_", "^__call__$", "^__init__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Guides:
      - guides/robust-accuracy.md
      - guides/transfer-attacks.md
      - guides/universal-perturbation.md
      - guides/adversarial-training.md
      - guides/keypoint-data.md
      - guides/pretrained-checkpoint.md
  - Manual:
      - data.md
      - keypoints.md
      - models.md
      - checkpoints.md
      - attacks.md
      - universal.md
      - studies.md
      - export.md
      - analysis.md
      - clusters.md
      - tasar.md
  - Measurements:
      - results.md
      - speed.md
  - Development:
      - architecture.md
      - extending.md
  - Reference:
      - Commands: reference/commands.md
      - Options:
          - Attacks: reference/attack-options.md
          - Universal methods: reference/universal-options.md
          - Training and defenses: reference/training-options.md
          - Data: reference/data-options.md
          - Studies and landscapes: reference/study-options.md
      - Python API:
          - feint: reference/api/feint.md
          - feint.attacks: reference/api/feint.attacks.md
          - feint.universal: reference/api/feint.universal.md
          - feint.defenses: reference/api/feint.defenses.md

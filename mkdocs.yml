site_name: atrisk
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
extra_css: [manual.css]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}  # arguments that go together share an entry
            filters:
              - "!^_"
              # Extension hooks, which contributing.md describes.
              - "!^(list_plots|build_report|run_report_checks|saved_kind)$"
              - "!^(from_training|get_dataset|get_training_state|has_rows|interpretation|with_predictor)$"
              - "!^(from_data|validate_options|skipped_rows)$"
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Getting started:
      - index.md
      - choosing.md
  - Tutorials:
      - trial-tutorial.md
      - cohort-tutorial.md
      - prognostic-tutorial.md
  - Input and output:
      - files.md
      - data.md
      - command-line.md
      - reports.md
      - saving.md
  - Survival analysis:
      - curves.md
      - comparing-curves.md
      - regression.md
      - interval-cox.md
      - sparse-data.md
      - effects.md
      - prediction.md
      - penalised.md
      - metrics.md
      - checks.md
      - time-varying.md
      - clusters.md
      - random-effects.md
      - crossed-effects.md
      - censoring.md
      - competing.md
      - relative-survival.md
      - reliability.md
      - scale.md
  - Causal inference:
      - longitudinal.md
      - longitudinal-models.md
      - longitudinal-inference.md
  - Differentiable likelihoods:
      - likelihoods.md
      - copulas.md
  - Migrating from:
      - R: from-r.md
      - lifelines: from-lifelines.md
      - acopula: acopula.md
  - Reference:
      - api.md
      - methods.md
      - validation.md
      - benchmarks.md
      - contributing.md

site_name: pbnn
use_directory_urls: false  # so that the site also opens from the disk
exclude_docs: |
  site/pages.py
  __pycache__/
hooks: [docs/site/pages.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, notebooks, pbnn]
extra_css: [site/style.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - Start:
      - Installing: installing.md
      - Tutorial: tutorial.md
      - Tasks: tasks.md
  - Using pbnn:
      - Data: data.md
      - Choosing a model: choosing.md
      - Diagnostics: diagnostics.md
      - Decisions: decisions.md
      - Command line: command-line.md
      - Deploying: deploying.md
      - Extending: extending.md
      - With Pyro: pyro.md
  - Notebooks:
      - notebooks/bayesian-workflow.md
      - notebooks/next-experiment.md
      - notebooks/when-the-model-is-wrong.md
      - notebooks/does-the-treatment-work.md
      - notebooks/swapping-inference.md
      - notebooks/posterior-diagnostics.md
      - notebooks/bring-your-own.md
      - notebooks/pbnn-inside-pyro.md
      - notebooks/evidence-framework.md
      - notebooks/dropout.md
      - notebooks/gaussian-process-limit.md
  - Reference:
      - API: api.md
      - Methods: methods.md
      - Archives: archives.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - architecture.md

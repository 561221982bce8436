site_name: jaxtrack
site_description: Point tracking in JAX
site_dir: build/site
# Pages link to one another's .html files, so the site can be opened from disk.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/mkdocs_hooks.py

theme:
  name: readthedocs # Part of MkDocs, with its fonts and scripts included.
  highlightjs: false # It would be loaded from a CDN. Pygments highlights at build time instead.
extra_css:
  - site.css

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - autorefs:
      link_titles: false
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # Read the source instead of importing it, which would start JAX.
            filters: ["!^_"]
            heading_level: 3
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            docstring_options:
              warn_missing_types: false

nav:
  - Home: index.md
  - Tracking:
      - tracking.md
      - conventions.md
      - videos.md
      - files.md
      - exports.md
  - Guides:
      - guides/animals.md
      - guides/compositing.md
      - guides/camera.md
      - guides/fine-tuning.md
  - Models:
      - model-card.md
      - models.md
      - altracker.md
      - benchmarks.md
  - Evaluation:
      - evaluation.md
      - gift.md
  - Training:
      - training.md
      - data.md
      - clusters.md
      - recipes.md
  - Development:
      - architecture.md
      - extending.md
  - API reference:
      - api/index.md
      - api/tracking.md
      - api/io.md
      - api/training.md
      - api/models.md
      - api/ops.md

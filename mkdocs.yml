# `make docs` builds this into site/. A new page takes one line under `nav`.
site_name: jaxtts_data
use_directory_urls: false  # So that site/index.html opens without a server.
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/voice.md
      - guides/xtts.md
      - guides/codec-lm.md
      - guides/trainers.md
      - guides/vocoder.md
      - guides/cleaning.md
      - guides/changing.md
      - guides/pod.md
      - guides/moving.md
  - troubleshooting.md
  - glossary.md
  - Making a corpus:
      - converting.md
      - sources.md
      - segmenting.md
      - computing.md
      - phones.md
      - editing.md
      - versions.md
      - selecting.md
      - preview.md
      - cloud.md
  - Loading and training:
      - batches.md
      - packing.md
      - tokenizers.md
      - mel.md
      - training.md
      - torch.md
      - notebooks.md
  - Recipes:
      - recipes/README.md
      - recipes/xtts.md
      - recipes/naturalspeech2.md
      - recipes/wavegrad.md
      - recipes/capspeech.md
      - recipes/conjoined.md
      - recipes/f5.md
      - recipes/text-to-speech.md
      - recipes/fastspeech.md
      - recipes/codec-lm.md
      - recipes/vocoder.md
      - recipes/extending.md
      - recipes/own.md
  - Reference:
      - commands.md
      - api.md
      - promises.md
      - CHANGELOG.md
      - benchmarks.md
      - format.md
  - Development:
      - architecture.md
      - contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - sane_lists
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

site_name: spiking-vision
site_description: Spiking classification of event-camera recordings, fairly compared with frame CNNs
strict: true
use_directory_urls: false # so that the built site opens from a folder

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    primary: blue grey
    accent: deep orange

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Models are dataclasses by inheritance, so their parameters are in no signature.
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Open your data: [recordings.md, datasets.md, encoders.md, analysis.md]
  - Train and compare: [comparing.md, training.md, energy.md, clusters.md]
  - Choose a model: [models.md, planning.md, event-driven-models.md, video-models.md]
  - Build your own: [writing-a-neuron.md, networks.md, exchange.md, adding-a-model.md]
  - Use a model: [live.md, export.md, loihi.md]
  - Follow the papers: [cifar10-dvs.md, neuroiv.md, simulator.md]
  - Python reference:
      - api.md
      - reference/data.md
      - reference/models.md
      - reference/comparison.md
      - reference/layers.md
      - reference/export.md
  - Inside:
      - architecture.md
      - cpu-kernels.md
      - benchmarks/README.md
      - benchmarks/methods.md
      - benchmarks/training.md
      - benchmarks/video-models.md

site_name: snn_tsa
site_description: Shows which input spikes, and which silences, drove a spiking network's decision
use_directory_urls: false  # So that site/index.html works without a server.

theme:
  name: readthedocs
  navigation_depth: 3
exclude_docs: shared_options.py
extra_css: [style.css]

nav:
  - Getting started: index.md
  - Explaining:
      - Explaining your model: models.md
      - Choosing a method: choosing.md
      - Plots: plots.md
      - Checking a network: checkup.md
      - Diagnosing mistakes: diagnosis.md
      - Does it use time?: timing.md
      - Comparing two models: comparing.md
      - Measuring explanations: evaluation.md
      - Explanation vectors: vectors.md
      - Streams and datasets: scale.md
  - Data and other tools:
      - Reading your own files: inputs.md
      - Datasets: datasets.md
      - Running on Lava: lava.md
      - NIR, netx, Captum and Quantus: interop.md
      - The command line: command-line.md
      - Training: training.md
  - Background:
      - How the methods work: methods.md
      - The paper: paper.md
      - Speed: speed.md
  - Look-up:
      - Reference: reference.md
      - File formats: files.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., hardware]
          options:
            extensions: [docs/shared_options.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            inherited_members: [save]
            members_order: source
            docstring_section_style: list

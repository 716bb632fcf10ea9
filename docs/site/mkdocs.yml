# Zensical's settings. Paths are in the folder that build.py fills.
site_name: blockrl
site_description: Reinforcement learning that transfers to unseen domains
docs_dir: pages
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections, toc.integrate]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [api]
          options:
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true

nav:
  - Start: README.md
  - Tutorials:
      - docs/tutorials/figure.md
      - docs/tutorials/mujoco-scene.md
      - docs/tutorials/discrete-world.md
      - docs/tutorials/method.md
      - docs/tutorials/cluster.md
      - Examples to copy:
          - examples/discrete_target/README.md
          - examples/goal_env/README.md
          - examples/one_robot/README.md
          - examples/own_loss/README.md
          - examples/own_method/README.md
  - Guide:
      - Runs:
          - docs/commands.md
          - docs/runs.md
          - docs/policies.md
          - docs/sweeps.md
          - docs/report.md
          - docs/tools.md
      - Environments:
          - docs/own-environment.md
          - docs/goal-tasks.md
          - docs/scenes.md
          - docs/benchmarks.md
          - docs/robots.md
          - docs/shifts.md
          - docs/discrete-tasks.md
      - Machines:
          - docs/clusters.md
          - docs/gpus.md
          - docs/docker.md
  - Methods:
      - docs/methods/pasf-grounded.md
      - docs/methods/pasf.md
      - docs/methods/goal-baselines.md
      - docs/methods/mpc.md
      - docs/methods/tasid-em.md
      - docs/methods/tasid.md
      - docs/methods/ppo.md
      - docs/plugins.md
  - Results:
      - docs/results.md
      - docs/performance.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/settings.md
      - docs/reference/api.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
      - docs/architecture.md
      - envs/domains/pictures/CREDITS.md

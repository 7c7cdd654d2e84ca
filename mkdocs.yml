site_name: RelayRL for Python
theme:
  name: readthedocs
  highlightjs: false  # The theme would fetch it from another site.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-agent.md
      - tutorials/own-environment.md
      - tutorials/policy-in-a-program.md
      - tutorials/not-learning.md
      - tutorials/recorded-data.md
      - tutorials/robot.md
      - tutorials/first-plugin.md
  - How to train:
      - installing.md
      - algorithms.md
      - training.md
      - scores.md
      - sweeps.md
      - monitors.md
      - environments.md
      - simulators.md
      - masks.md
      - networks.md
      - memory.md
      - robots.md
      - replay.md
      - offline.md
      - multi-agent.md
      - games.md
      - from-sb3.md
      - from-rust.md
      - toolkit.md
  - How to deploy:
      - embedding.md
      - models.md
      - source-files.md
      - trajectory-files.md
      - web-service.md
      - candidates.md
      - http.md
      - local-clients.md
      - distributed.md
      - transports.md
      - inference.md
      - operating.md
  - Reference:
      - commands.md
      - configuration.md
      - defaults.md
      - ppo.md
      - sac.md
      - dqn-td3.md
      - plugins.md
      - api.md
      - formats.md
  - Design:
      - architecture.md
      - benchmarks.md
      - contributing.md

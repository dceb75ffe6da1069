site_name: uccrl_jax
site_description: Optimistic reinforcement learning in continuous state spaces, in JAX
use_directory_urls: false # so that the built pages also open without a server

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/first-sweep.md # made from the notebook
      - tutorials/idea-to-figure.md
  - How-to guides:
      - Problems:
          - how-to/own-environment.md
          - how-to/true-regret.md
          - how-to/gymnax-and-gymnasium.md
          - how-to/control.md
          - how-to/continuous-actions.md
          - how-to/batches.md
      - Learners:
          - how-to/own-learner.md
          - how-to/working-with-a-learner.md
          - how-to/inspecting.md
          - how-to/parts.md
      - Experiments:
          - how-to/sweeps.md
          - how-to/reports.md
          - how-to/accelerators.md
          - how-to/clusters.md
  - Explanations:
      - explanation/concepts.md
      - explanation/leaderboard.md
      - explanation/figures.md
      - Algorithms:
          - explanation/uccrl-kd.md
          - explanation/radius.md
          - explanation/kernel-ucrl.md
          - explanation/baselines.md
          - explanation/local-ucrl.md
          - explanation/episodic.md
          - explanation/adaptive.md
          - explanation/action-pooling.md
          - explanation/optimal-gain.md
      - The library:
          - explanation/performance.md
          - explanation/code.md
  - Reference:
      - reference/index.md
      - reference/running.md
      - reference/learners.md
      - reference/protocol.md
      - reference/environments.md
      - reference/sweeps.md
      - reference/parts.md
      - reference/command-line.md
      - reference/benchmarks.md
      - reference/folders.md
      - The leaderboard's results:
          - leaderboard/continuing-1d.md
          - leaderboard/continuing-2d.md
          - leaderboard/finite.md
          - leaderboard/continuing-box.md
          - leaderboard/episodic.md
          - leaderboard/episodic-changing.md
          - leaderboard/episodic-box.md
          - leaderboard/control.md
          - leaderboard/control-box.md
  - Changelog: changelog.md # made from CHANGELOG.md

# Under --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the theme's fonts would come from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - toc.follow
extra_css:
  - assets/manual.css

markdown_extensions:
  - admonition
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub and GitLab give, so that one link serves the site and a forge.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - scripts/website/pages.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/website/reference.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: public
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

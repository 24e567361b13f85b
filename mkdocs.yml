site_name: samedevice
site_dir: build/site
strict: true
use_directory_urls: false # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another site
  navigation_depth: 2
extra_css: [site.css]
hooks: [tools/manual_pages.py]
not_in_nav: codes/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Learn:
      - tutorial.md
      - install.md
      - troubleshooting.md
      - glossary.md
  - Check your work:
      - run.md
      - lift.md
      - quick.md
      - cards.md
      - pytest.md
      - notebooks.md
      - ci.md
      - fix.md
      - check.md
      - explain.md
  - What is found:
      - findings.md
      - gpu-only.md
      - hazards.md
      - stack.md
      - distributed.md
      - tensorflow.md
      - codes.md
  - Reference:
      - settings.md
      - reports.md
      - library.md
      - scratch.md
      - limits.md
  - Background:
      - how-it-works.md
      - fidelity.md
      - measurements.md
      - comparison.md
      - contributing.md

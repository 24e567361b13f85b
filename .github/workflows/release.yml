# Builds one wheel for each Python, with the cores for every supported framework, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch: # builds and checks everything, and releases nothing

permissions:
  contents: read

jobs:
  # One job for each framework, since a runner has no room for many CUDA builds of torch.
  cores:
    runs-on: ubuntu-latest
    container: quay.io/pypa/manylinux_2_28_x86_64
    strategy:
      fail-fast: false
      matrix:
        python: [cp310, cp311, cp312, cp313]
        release: [2.3.1, 2.4.1, 2.5.1, 2.6.0, 2.7.1, 2.8.0, 2.9.1, "2.10", "2.11", "2.12", 2.13.0, 2.14.1]
        build: [cuda, cpu]
        exclude:
          - { python: cp313, release: 2.3.1 }
          - { python: cp313, release: 2.4.1 }
        include:
          - { python: cp310, release: "2.20", build: tensorflow }
          - { python: cp311, release: "2.20", build: tensorflow }
          - { python: cp312, release: "2.20", build: tensorflow }
          - { python: cp313, release: "2.20", build: tensorflow }
          - { python: cp310, release: "2.21", build: tensorflow }
          - { python: cp311, release: "2.21", build: tensorflow }
          - { python: cp312, release: "2.21", build: tensorflow }
          - { python: cp313, release: "2.21", build: tensorflow }
    env:
      PYTHON: /opt/python/${{ matrix.python }}-${{ matrix.python }}/bin/python
      RELEASE: ${{ matrix.release }}
      BUILD: ${{ matrix.build }}
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
      - name: Install the framework
        run: |
          "$PYTHON" -m venv /tmp/framework
          case "$BUILD" in
            cuda) /tmp/framework/bin/pip install "torch==$RELEASE.*" ;;
            cpu) /tmp/framework/bin/pip install "torch==$RELEASE.*" --index-url https://download.pytorch.org/whl/cpu ;;
            tensorflow) /tmp/framework/bin/pip install "tensorflow==$RELEASE.*" ;;
          esac
      - name: Build and test its cores
        run: |
          "$PYTHON" tools/wheel --python /tmp/framework/bin/python --cores cores
      - uses: actions/upload-artifact@v4
        with:
          name: cores-${{ matrix.python }}-${{ matrix.build }}-${{ matrix.release }}
          path: cores

  wheel:
    needs: cores
    runs-on: ubuntu-latest
    container: quay.io/pypa/manylinux_2_28_x86_64
    strategy:
      matrix:
        python: [cp310, cp311, cp312, cp313]
    env:
      PYTHON: /opt/python/${{ matrix.python }}-${{ matrix.python }}/bin/python
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: cores-${{ matrix.python }}-*
          merge-multiple: true
          path: cores
      - name: Pack the cores, and check them with auditwheel
        run: |
          "$PYTHON" tools/wheel --cores cores
      - name: Catch the example's bug with no compiler and an empty cache
        run: |
          "$PYTHON" -m venv /tmp/user
          /tmp/user/bin/pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
          /tmp/user/bin/pip install dist/*.whl numpy
          CXX=/bin/false SAMEDEVICE_CACHE=/tmp/empty /tmp/user/bin/samedevice run --report report.json examples/bug.py || true
          grep -q left-behind-attribute report.json
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.python }}
          path: dist

  # For every other system. These compile the cores on first use.
  source:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build
      - uses: actions/upload-artifact@v4
        with:
          name: dist-source
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: [wheel, source]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}

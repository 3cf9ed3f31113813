# R CMD check, and a binary package to download, on each system. The runners have no GPU.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      MAKEFLAGS: -j3
      NOT_CRAN: "false" # the whole suite needs the Debian packages that tools/test installs
    steps:
      - uses: actions/checkout@v4
      - uses: r-lib/actions/setup-pandoc@v2
      - uses: r-lib/actions/setup-r@v2
        with:
          use-public-rspm: true
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          extra-packages: any::rcmdcheck, any::pkgbuild
      - uses: r-lib/actions/check-r-package@v2
      - name: Build the binary
        shell: Rscript {0}
        run: |
          dir.create(".build")
          pkgbuild::build(Sys.glob("check/ggmlR_*.tar.gz"), ".build", binary = TRUE)
      - uses: actions/upload-artifact@v4
        with:
          name: ggmlR-${{ matrix.os }}
          path: .build/ggmlR_*
          include-hidden-files: true
          if-no-files-found: error

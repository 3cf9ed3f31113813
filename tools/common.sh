# Shared by the scripts here. Source it; it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export MAKEFLAGS=${MAKEFLAGS:--j$(getconf _NPROCESSORS_ONLN)}

# Installs those of these Debian packages that are missing. Elsewhere it only names them.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "Not Debian: continuing as if the equivalents of these are installed: $*"
    return
  fi
  local missing=() as_root=() package
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  echo "Installing ${missing[*]}"
  as_root=(flock "$(command -v apt-get)" "${as_root[@]}") # scripts may run side by side
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs all that the R tests ask for, as a skipped test counts as a failure.
need_test_packages() {
  need_packages r-cran-{testthat,callr,withr,tibble,future,digest} libonnx-testdata \
    r-cran-{data.table,readr,seuratobject,uwot} r-bioc-singlecellexperiment vulkan-validationlayers
}

# Installs these packages of conda-forge's, once, in a folder outside the checkout that the first
# argument names, and sets $conda to it. Other versions get another folder.
need_conda() {
  conda=${XDG_CACHE_HOME:-$HOME/.cache}/ggmlR-tools/$1-$(cksum <<<"$*" | cut -d ' ' -f 1)
  [ -d "$conda/bin" ] || micromamba create -y -q -p "$conda" -c conda-forge "${@:2}"
}

# Installs ggmlR in the user's R library, with all that it and its examples need.
install_package() {
  need_packages r-base-dev mesa-vulkan-drivers r-cran-cli r-cran-generics r-cran-mlbench
  local library log
  library=$(Rscript -e 'cat(path.expand(strsplit(Sys.getenv("R_LIBS_USER"), ":")[[1]][1]))')
  log=$(mktemp)
  mkdir -p "$library"
  echo "Installing ggmlR in $library"
  R CMD INSTALL --library="$library" . >"$log" 2>&1 || { cat "$log"; exit 1; }
  rm "$log"
  export R_LIBS=$library${R_LIBS:+:$R_LIBS}
}

# Runs a command under Vulkan's validation layer, and fails unless that was loaded and silent.
validated() {
  local log status=0
  log=$(mktemp)
  VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer \
    VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT \
    "$@" 2>"$log.err" | tee "$log" || status=$?
  grep -v 'LAYER:' "$log.err" >&2 || true
  if ! grep -q 'Insert instance layer.*KHRONOS_validation' "$log.err"; then
    echo "The validation layer was not loaded." >&2
    status=1
  elif grep -qE 'Validation (Error|Warning|Performance)' "$log" "$log.err"; then
    echo "The validation layer was not silent." >&2
    status=1
  fi
  rm -f "$log" "$log.err"
  return $status
}

# From here on the Vulkan device is that of tests/driver: lavapipe with the least limits.
use_strict_driver() {
  need_packages libvulkan-dev
  export GGMLR_STRICT_DRIVER=$PWD/.build/driver
  make -s -C tests/driver BUILD="$GGMLR_STRICT_DRIVER"
  export VK_ICD_FILENAMES=$GGMLR_STRICT_DRIVER/strict.json
  export VK_DRIVER_FILES=$VK_ICD_FILENAMES
}

# Builds the core in tests/core/build/NAME, with the rest of the arguments for make.
make_core() { make -s -C tests/core BUILD="build/$1" "${@:2}"; }

# What ./dev installs, and how. It is sourced from the root of the checkout.

build_packages=(
  ccache clang-22 cmake g++ lld-22 ninja-build pkg-config
  libmlir-22-dev llvm-22-dev libzstd-dev zlib1g-dev
  libboost-graph-dev libcli11-dev libdlpack-dev libgmock-dev libgtest-dev
  libspdlog-dev libtbb-dev libtomlplusplus-dev libvulkan-dev libxxhash-dev libzip-dev
  nlohmann-json3-dev
)
run_packages=(libopenblas0-pthread mesa-vulkan-drivers python3-venv)
test_packages=(binutils chromium glslang-tools graphviz spirv-tools vulkan-validationlayers)
test_packages+=(iproute2 mlir-22-tools mpich openmpi-bin)
lint_packages=(clang-format-22 clang-tidy-22 git)
sanitizer_packages=(libclang-rt-22-dev)
python_packages=(python3-dev python3-venv)
bundle_packages=(binutils glslang-tools libegl1 libglvnd0 libopenblas0-pthread libvulkan1 python3 xz-utils)

as_root=()
((EUID == 0)) || as_root=(sudo)

# LLVM 22 is in Debian 12's security suite, which a root made by debootstrap does not list.
add_security_suite() {
  local mirror list=/etc/apt/sources.list.d/bookworm-security.list
  [[ -z $(apt-get indextargets 'Codename: bookworm-security') ]] || return 0
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Codename: bookworm' | sed -n 1p)
  [[ -n $mirror ]] || return 0
  say "adding Debian's security suite, which has LLVM 22, in $list"
  echo "deb ${mirror%/}-security bookworm-security main" | "${as_root[@]}" tee $list >/dev/null
  "${as_root[@]}" apt-get update -qq >&2
}

install_with_apt() {
  local package missing=()
  for package in "$@"; do
    if [[ $(dpkg-query -Wf '<${db:Status-Status}>' "$package" 2>/dev/null) != *'<installed>'* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  say "installing with apt: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  apt-cache show llvm-22-dev &>/dev/null || add_security_suite
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# The first of these on the PATH, or nothing.
conda=$(command -v micromamba mamba conda | sed -n 1p) || true
toolchain=$PWD/.toolchain

# Makes the environment $1 from the remaining arguments, unless it is there.
conda_create() {
  [[ ! -d $1/conda-meta ]] || return 0
  if [[ -z $conda ]]; then
    say "this needs micromamba, mamba or conda on the PATH"
    exit 1
  fi
  say "installing from conda-forge into $1: ${*:2}"
  "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$@" >&2
}

use_conda_toolchain() {
  local list=tools/requirements/toolchain-conda.txt package address
  cmp --silent $list "$toolchain/packages.txt" || rm -rf "$toolchain"
  conda_create "$toolchain" --file $list
  if [[ ! -f $toolchain/packages.txt ]]; then
    # Only their archives are linked, so they come by address, which leaves out what they depend on.
    for package in llvmdev mlir; do
      address=$("$conda" search --json --override-channels --channel conda-forge "$package=22.1.0" |
        grep -o "http[^\"]*/$package-22[^\"]*" | sed -n 1p)
      "$conda" install --yes --quiet --prefix "$toolchain" "$address" >&2
    done
    cp $list "$toolchain/packages.txt"
  fi
  export PATH=$toolchain/bin:$PATH CMAKE_PREFIX_PATH=$toolchain
}

# debian, conda or own.
default_toolchain() {
  if grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release && grep -qsx ID=debian /etc/os-release; then
    echo debian
  elif [[ -n $conda ]]; then
    echo conda
  else
    echo own
  fi
}

# Takes Debian's names.
install_packages() {
  local package others=()
  case ${TURNOUT_TOOLCHAIN:-$(default_toolchain)} in
    debian) install_with_apt "$@" ;;
    own) say "assuming the equivalents of Debian's: $*" ;;
    conda)
      use_conda_toolchain
      for package in "$@"; do
        [[ " ${build_packages[*]} ${python_packages[*]} libopenblas0-pthread " == *" $package "* ]] ||
          others+=("$package")
      done
      ((${#others[@]} == 0)) || say "not installing the equivalents of Debian's: ${others[*]}"
      ;;
    *)
      say "TURNOUT_TOOLCHAIN is '$TURNOUT_TOOLCHAIN'; expected debian, conda or own"
      exit 2
      ;;
  esac
}

# Arguments after the first go to pip.
install_requirements() {
  local requirements=tools/requirements/$1.txt
  if [[ ! -x $python || ! -x $venv/bin/pip ]]; then
    say "creating a Python environment in $venv"
    python3 -m venv "$venv"
  fi
  local pip=("$python" -m pip --disable-pip-version-check install --quiet -r "$requirements" "${@:2}")
  # With no index to ask, pip succeeds only if nothing has to be downloaded.
  "${pip[@]}" --no-index &>/dev/null && return
  say "installing with pip into $venv: $requirements"
  "${pip[@]}" >&2
}

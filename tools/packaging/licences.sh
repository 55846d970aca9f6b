# Collects the licences of all that the wheel holds. tools/wheel sources it.

# What is bundled as a library, linked statically, or compiled in from headers.
BUNDLED_PACKAGES=(
  libcsv-dev libcxxopts-dev libdlpack-dev libexif-dev libflatbuffers-dev libgomp1 libjpeg62-turbo-dev
  libonnx-dev libpng-dev libprotobuf-dev libprotozero-dev libutf8proc-dev libzstd-dev llvm-22-dev
  nlohmann-json3-dev
)

# Takes the folder to fill.
copy_licences() {
  local package source version nanobind
  mkdir -p "$1/common-licenses"
  cp LICENSE "$1/gradc"
  echo "Built from these source packages of Debian, unchanged:" >"$1/SOURCES"
  for package in "${BUNDLED_PACKAGES[@]}"; do
    source=$(dpkg-query -W -f '${source:Package}' "$package")
    version=$(dpkg-query -W -f '${source:Version}' "$package")
    cp "/usr/share/doc/$package/copyright" "$1/$source"
    echo "$source $version" >>"$1/SOURCES"
  done
  # Debian's files refer to these for the full texts.
  cp /usr/share/common-licenses/* "$1/common-licenses"

  nanobind=$(dirname "$(python -m nanobind --include_dir)")
  cp "$nanobind"-*.dist-info/licenses/LICENSE "$1/nanobind"
  # This part of nanobind has its licence only at the top of its headers.
  sed '/\*\//q' "$nanobind/ext/robin_map/include/tsl/robin_map.h" >"$1/robin-map"
}

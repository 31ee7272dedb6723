# Check each way of depending on Levin: [refusals] [install] [archive] [symbols], and on request [compiled] [wheel] [released]
# shellcheck shell=bash disable=SC2154

work=$(mktemp -d "${TMPDIR:-/tmp}/levin package check.XXXXXX")
trap 'rm -rf "$work"' EXIT

# quietly CMD...: shows the command's output only if it fails.
quietly() {
  "$@" >"$work/log" 2>&1 || {
    cat "$work/log" >&2
    die "failed: $*"
  }
}

# lacks MESSAGE GREP_ARGUMENT...: nothing may match. Unlike `! grep`, it fails for a file that is missing.
lacks() {
  local code=0
  grep "${@:2}" || code=$?
  ((code == 1)) || die "$1"
}

# copy_tree FOLDER [PATH...]: copies the repository's files as they are now, committed or not.
copy_tree() {
  mkdir -p "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard -- "${@:2}" |
    tar -c -C "$root" --null --ignore-failed-read -T - | tar -x -C "$1"
}

# configure_project SOURCE BUILD [cmake flags]
configure_project() {
  quietly cmake -S "$1" -B "$2" -G Ninja -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:3}"
}

# build_project SOURCE BUILD [cmake flags]
build_project() {
  configure_project "$@"
  quietly cmake --build "$2" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" -- -k 0
}

# train_starter NAME PROGRAM: trains on one process, and on two from the config that the program prints.
train_starter() {
  local ranks
  for ranks in 1 2; do
    "$2" --accelerator cpu --devices "$ranks" --default_root_dir "$work/$1" --print_config >"$work/run.yaml"
    quietly timeout 120 "$2" --config "$work/run.yaml"
    grep -Eq "^val_acc (1|0\.9[5-9][0-9]*), ranks $ranks$" "$work/log" ||
      die "$1: the program did not learn on $ranks ranks: $(tail -1 "$work/log")"
  done
  say "$1: the starter trains on one process and on two"
}

# train_imported NAME STARTER BUILD [cmake flags]: puts a network from Python into that copy of the starter, and
# trains it under Inductor. Two ranks compile the step, and one process then finds it in the cache.
train_imported() {
  local ranks
  cp "$root/tests/package/imported.cpp" "$2/main.cpp"
  build_project "${@:2}"
  use_inductor
  mkdir "$work/$1 imported"
  cd "$work/$1 imported" || exit
  quietly "$inductor_python" "$root/tests/package/export_network.py"
  for ranks in 2 1; do
    quietly timeout 600 "$3/train" --accelerator cpu --devices "$ranks" --num_threads 1 --compile inductor \
      --compile_cache cache --compile_python "$inductor_python"
    grep -Eq "^accuracy (1|0\.9[5-9][0-9]*), ranks $ranks, engine inductor, eager steps 0$" "$work/log" ||
      die "$1: the imported network did not learn under Inductor on $ranks ranks: $(cat "$work/log")"
    inductor_python=false
  done
  say "$1: an imported network trains under Inductor, on two processes and on one"
}

# install_as SHARED PREFIX: both kinds of library are linked from the same objects, in one build folder.
install_as() {
  local code=0
  configure
  locked cmake "$build_dir" --log-level=WARNING "-DBUILD_SHARED_LIBS=$1" >"$work/log"
  "$root/run" install "$2" >"$work/log" 2>&1 || code=$?
  locked cmake "$build_dir" --log-level=WARNING -DBUILD_SHARED_LIBS=OFF >/dev/null
  ((code == 0)) || die "could not install with BUILD_SHARED_LIBS=$1: $(cat "$work/log")"
}

# use_package NAME SHARED FILE: builds and runs tests/package. FILE is where the plugin must find Levin's code.
use_package() {
  local installed="$work/moved prefix" built=$work/package ranks
  install_as "$2" "$work/first prefix"
  rm -rf "$installed"
  mv "$work/first prefix" "$installed"
  lacks "those installed files name a folder of this machine." \
    -rlF -e "$root" -e "$cache" -e "first prefix" --include='*.cmake' "$installed"
  [[ -z $(find "$installed" -name internal -o -name loops) ]] || die "private headers were installed."

  build_project "$work/project/tests/package" "$built" -DCMAKE_PREFIX_PATH="$installed"
  train_starter "$1" "$built/starter/train"
  OMP_NUM_THREADS=1 quietly timeout 600 "$built/extensions_tests"
  for ranks in 1 2; do
    quietly timeout 120 "$built/host" "$built/libplugin.so" "$work/$1" "$ranks"
    grep -q "^round 2: Levin is in .*/$3" "$work/log" || die "$1: Levin's code is not in $3: $(cat "$work/log")"
  done
  # The loader may keep a file for reasons of its own, so the host alone would not miss the flag.
  [[ $(readelf --dynamic "$(find "$built" "$installed" -name "$3")") == *NODELETE* ]] || die "$1: $3 can be unloaded."
  say "$1: users' extensions pass, and a host loads, trains and unloads a plugin"
}

# Installed headers keep their times, so the second kind of library only has the programs linked again.
check_install() {
  use_toolchain cpu
  copy_tree "$work/project" starter tests/extensions tests/package
  use_package static OFF libplugin.so
  use_package shared ON liblevin.so
  configure_project "$root/tests/released" "$work/targets" -DCMAKE_PREFIX_PATH="$work/moved prefix"
}

# unpack_archive FOLDER
unpack_archive() {
  build levin
  quietly cpack --config "$build_dir/CPackConfig.cmake" -B "$work/packed"
  mkdir "$1"
  tar -xzf "$work"/packed/levin-*.tar.gz -C "$1" --strip-components=1
}

check_archive() {
  use_toolchain cpu
  quietly "$root/run" install "$work/unarchived"
  unpack_archive "$work/unpacked"
  quietly diff --recursive "$work/unarchived" "$work/unpacked"
  say "archive: it holds what an installation does"
}

check_compiled() {
  use_toolchain cpu
  unpack_archive "$work/from archive"
  copy_tree "$work/user" starter
  train_imported compiled "$work/user/starter" "$work/user/build" -DCMAKE_PREFIX_PATH="$work/from archive"
}

# refuses MESSAGE [cmake flags]: configuring must fail with that message.
refuses() {
  local message=$1
  shift
  ! cmake -B "$work/refused" --fresh "$@" >"$work/log" 2>&1 || die "cmake $* should have failed."
  tr -s ' \n' ' ' <"$work/log" | grep -qF "$message" || die "cmake $* did not say '$message': $(cat "$work/log")"
}

check_refusals() {
  use_toolchain cpu
  local old=$work/old/share/cmake/Torch
  mkdir -p "$old"
  touch "$old/TorchConfig.cmake"
  echo 'set(PACKAGE_VERSION "2.9.1")' >"$old/TorchConfigVersion.cmake"
  refuses "Levin needs LibTorch 2.10 or newer" -S "$root" -DCMAKE_PREFIX_PATH="$work/old"
  quietly "$root/run" install "$work/prefix"
  refuses "This Levin was built with LibTorch" -S "$root/starter" -DCMAKE_PREFIX_PATH="$work/old;$work/prefix"
  say "refusals: an old LibTorch and a different one are refused"
}

# The wheel's libraries export functions of libstdc++, which must not be the ones that programs call.
# That is up to Levin's CMake files alone, so its sources are emptied and take no time to compile.
check_symbols() {
  use_toolchain wheel
  unset CMAKE_CXX_COMPILER_LAUNCHER
  local hollow=$work/hollow project=$root/tests/package/wheel shared program
  copy_tree "$hollow"
  find "$hollow" -name '*.cpp' -exec truncate --size 0 {} +

  exported() { nm --dynamic --defined-only "$@" | awk '$2 == "T" { sub(/@.*/, "", $3); print $3 }' | sort -u; }
  comm -12 <(exported "$prefix"/lib/python3*/site-packages/torch/lib/lib{c10,torch}*.so) \
    <(exported "$("${CXX:-c++}" -print-file-name=libstdc++.so.6)") >"$work/symbols"
  grep -q remove_all "$work/symbols" || die "this wheel no longer exports remove_all, so the check shows nothing."

  for shared in OFF ON; do
    build_project "$project" "$work/fetched" -DLEVIN_SOURCE="$hollow" "-DBUILD_SHARED_LIBS=$shared" \
      -DLEVIN_INSTALL=ON -DCMAKE_UNITY_BUILD=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
    quietly cmake --install "$work/fetched" --prefix "$work/hollow-$shared"
    build_project "$project" "$work/found" -ULevin_DIR -DCMAKE_PREFIX_PATH="$work/hollow-$shared"
    for program in "$work"/{fetched,found}/order_*; do quietly "$program" "$work" <"$work/symbols"; done
  done
  say "symbols: $(wc -l <"$work/symbols") functions that the wheel exports come from libstdc++, in each order of linking"
}

# FetchContent, the torch wheel and the system's compiler share one build, which is the slow one.
check_wheel() {
  use_toolchain wheel
  local repository=$work/repository built=$work/wheel
  copy_tree "$repository"
  git init --quiet --initial-branch=main "$repository"
  git -C "$repository" add --all
  git -C "$repository" -c user.name=check -c user.email=check@localhost -c commit.gpgsign=false commit -qm Levin

  build_project "$repository/starter" "$built" -DLEVIN_GIT_URL="file://$repository" -DCMAKE_UNITY_BUILD=ON \
    -DLEVIN_WERROR=ON
  lacks "FetchContent defined those tests or examples." \
    -E '"file": ".*/(tests|examples|benchmarks)/' "$built/compile_commands.json"
  grep -E '"command": .*/train\.dir/' "$built/compile_commands.json" >"$work/commands" || die "found no command of the starter's."
  lacks "Levin's flags reached the user's program." -E ' -(W(all|error|shadow)|fPIC|O[1-3])' "$work/commands"
  quietly cmake --install "$built" --prefix "$built/prefix"
  [[ ! -e $built/prefix ]] || die "Levin's install rules reached the user's project."
  ninja -C "$built" -t deps >"$work/headers"
  grep -q /levin.h "$work/headers" || die "ninja listed no headers."
  lacks "the build used those headers of a CUDA toolkit or of conda." \
    -E -m 3 '/usr/local/(cuda|include/(crt|nv))|/envs/environment-' "$work/headers"
  train_starter wheel "$built/train"
  train_imported wheel "$repository/starter" "$built"
}

# The tests that pin the releases, as a user's project. LEVIN_PREFIX names another Levin than this one.
check_released() {
  use_toolchain cpu
  [[ -n ${LEVIN_PREFIX:-} ]] || quietly "$root/run" install "$work/prefix"
  build_project "$root/tests/released" "$work/released" -DCMAKE_PREFIX_PATH="${LEVIN_PREFIX:-$work/prefix}" \
    -DCMAKE_UNITY_BUILD=ON
  OMP_NUM_THREADS=1 quietly timeout 600 "$work/released/released_tests"
  say "released: $(grep passed "$work/log")"
}

[[ $# -gt 0 ]] || set -- refusals install archive symbols
for route in "$@"; do
  declare -F "check_$route" >/dev/null || die "no route is named '$route'. ./run help lists them."
  # A subshell keeps one toolchain from the next.
  ("check_$route")
done

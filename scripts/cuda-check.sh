# Build with GCC against CUDA, NCCL and the oldest LibTorch, and run an example on the CPU: [--tests]
# shellcheck shell=bash disable=SC2154

[[ $# == 0 || $* == --tests ]] || die "usage: ./run cuda-check [--tests]"
use_toolchain cuda
export LEVIN_PRESET=dev-unity
build example_quickstart gpu_check gpu_ddp_suite nvml_check

# The same on every machine, whether it has a GPU or not.
export CUDA_VISIBLE_DEVICES=
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# ends_with CODE PATTERN CMD...: the command must exit with that code, and print a line that matches.
ends_with() {
  local wanted=$1 pattern=$2 code=0
  shift 2
  timeout 120 "$@" >"$work/log" 2>&1 || code=$?
  if [[ $code != "$wanted" ]] || ! grep -Eq -- "$pattern" "$work/log"; then
    cat "$work/log" >&2
    die "expected exit code $wanted and '$pattern', but got code $code from: $*"
  fi
}

example=("$build_dir/examples/quickstart" --default_root_dir "$work")
lacks_device="This build has CUDA, but the machine has no CUDA device"
ends_with 0 'train_loss_epoch=[0-9.]+e-0[4-9]' "${example[@]}"
ends_with 1 "$lacks_device" "${example[@]}" --gpus 1
ends_with 77 "$lacks_device" "$build_dir/tests/gpu_check/gpu_check"
ends_with 0 '^passed' "$build_dir/tests/gpu_check/nvml_check"
[[ $(nm --demangle --undefined-only "${example[0]}") == *ProcessGroupNCCL* ]] || die "the example was built without NCCL."
say "the example learns, links NCCL, and refuses a GPU that is not there"

[[ $* == --tests ]] || exit 0
suites=(accelerators distributed optim released)
build "${suites[@]/%/_tests}"
ctest --test-dir "$build_dir" --output-on-failure --no-tests=error --parallel "$(nproc)" \
  --tests-regex "^($(IFS='|' && echo "${suites[*]}"))/"

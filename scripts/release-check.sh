# Run the slow checks that .ci/run leaves out: builds with GCC, many compiles, a real model, all tests under ASan
# shellcheck shell=bash disable=SC2154
[[ $# == 0 ]] || die "usage: ./run release-check"
"$root/run" lora-check
"$root/run" package-check compiled wheel released
"$root/run" cuda-check --tests
"$root/run" inductor-check
"$root/run" tutorial-check
"$root/run" networks-check --full
"$root/run" networks-check oldest
"$root/run" networks-check newest
"$root/run" sanitize asan
say "the slow checks passed"

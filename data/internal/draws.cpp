#include <levin/data/internal/draws.h>

#include <ATen/CPUGeneratorImpl.h>

#include <utility>

namespace levin::internal {

DrawScope::DrawScope(uint64_t key, c10::ArrayRef<uint64_t> sample_keys)
    : key_(key), sample_keys_(sample_keys) {}

DrawScope* DrawScope::current() { return dynamic_cast<DrawScope*>(HostGeneratorScope::current()); }

void DrawScope::rekey(uint64_t key) {
  key_ = key;
  seeded_ = false;
}

c10::ArrayRef<uint64_t> DrawScope::claim_sample_keys(size_t count) {
  if (sample_keys_.size() != count) return {};
  return std::exchange(sample_keys_, c10::ArrayRef<uint64_t>());
}

const at::Generator& DrawScope::generator() {
  if (!generator_) {
    generator_ = at::detail::createCPUGenerator(key_);
  } else if (!seeded_) {
    generator_->set_current_seed(key_);
  }
  seeded_ = true;
  return *generator_;
}

}  // namespace levin::internal

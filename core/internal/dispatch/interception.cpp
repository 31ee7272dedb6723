#include <levin/core/internal/dispatch/interception.h>

#include <list>
#include <mutex>

namespace levin::internal {

torch::Library intercept_at(c10::DispatchKey key) {
  using torch::Library;
  static std::mutex mutex;
  // Never destroyed, since a thread may still have the key on.
  static auto* const fallthroughs = new std::list<Library>;
  const std::scoped_lock lock(mutex);
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key)) {
    fallthroughs->emplace_back(Library::IMPL, "_", key, __FILE__, __LINE__)
        .fallback(torch::CppFunction::makeFallthrough());
  }
  return {Library::IMPL, "aten", key, __FILE__, __LINE__};
}

}  // namespace levin::internal

#include <levin/core/internal/call_label.h>
#include <levin/core/internal/seeds.h>
#include <levin/plugins/training_type/internal/ddp/call_check.h>

namespace levin::internal {
namespace {

/// Bounds the history of a program whose shapes keep changing.
constexpr size_t kMostRememberedCalls = 4096;

}  // namespace

CallCheck::Notes CallCheck::send(Watchdog& watchdog, Transport& host, std::string_view call, Header header) {
  std::string labelled;
  if (!CallLabel::current().empty()) {
    labelled.append(CallLabel::current()).append(" (").append(call).append(")");
    call = labelled;
  }
  watchdog.set_call(call);
  header.signature = mix_seed({header.signature, std::hash<std::string_view>()(call)});

  const torch::Tensor own = torch::empty({sizeof(Header)}, torch::kByte);
  std::memcpy(own.data_ptr(), &header, sizeof(Header));
  const torch::Tensor headers = torch::empty({watchdog.world_size(), own.numel()}, torch::kByte);
  host.all_gather(own, headers);
  last_ = Notes(headers);

  if (successors_.size() == kMostRememberedCalls) successors_.clear();
  const uint64_t expected = std::exchange(successors_[last_signature_], header.signature);
  last_signature_ = header.signature;
  if (expected != header.signature) finish(watchdog, host);
  return last_;
}

void CallCheck::finish(Watchdog& watchdog, Transport& host) const {
  host.finish();
  for (int rank = 0; rank < watchdog.world_size(); ++rank) {
    if (last_.header(rank).signature != last_signature_) watchdog.refuse_different_calls();
  }
}

}  // namespace levin::internal

#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/internal/transport/transports.h>

namespace levin::internal {

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const BackendSetup& /*setup*/) {
  misconfigured(
      "Levin was built without NCCL: this LibTorch lacks it, or nccl.h was not found. To train on several "
      "GPUs ",
      "without it, give a DDPPlugin with process_group_backend = \"gloo\".");
}

}  // namespace levin::internal

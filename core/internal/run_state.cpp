#include <levin/core/internal/run_state.h>
#include <levin/core/internal/text.h>

namespace levin::internal {

void RunState::require_training(const char* function) const {
  if (phase != Phase::training) misconfigured(function, " can be called only while training.");
}

void RunState::require_manual(const char* function) const {
  require_training(function);
  if (!manual_step)
    misconfigured(function, " needs automatic_optimization = false in the module's constructor.");
}

}  // namespace levin::internal

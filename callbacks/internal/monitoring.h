#pragma once

#include <levin/core/context.h>
#include <levin/core/internal/text.h>

#include <string_view>

namespace levin::internal {

/// `fast_dev_run` turns loggers off, and should still try the same callbacks.
inline void require_logger(const Context& context, std::string_view callback) {
  if (context.has_logger() || context.fast_dev_run()) return;
  misconfigured(callback,
                " writes to the loggers, and this Trainer has none. Set logger=true, or remove it.");
}

}  // namespace levin::internal

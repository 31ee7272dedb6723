#pragma once

#include <levin/core/metrics.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace levin::internal {

/// ModelCheckpoint's `filename`: text with fields such as {val_loss:.3f}, in Python's notation.
class CheckpointFilename {
 public:
  /// Throws a MisconfigurationException for a pattern that could not be filled in.
  CheckpointFilename(std::string_view pattern, bool insert_names);

  /// Without ".ckpt". A name that `values` lacks shows as "nan".
  std::string format(const Metrics& values) const;

  /// [+][0][width][.precision][type]
  struct NumberFormat {
    bool plus = false;
    bool zeros = false;
    size_t width = 0;
    std::optional<int> precision = {};
    char type = '\0';
  };

 private:
  struct Field {
    std::string text_before;
    std::string name;
    NumberFormat format;
  };

  std::vector<Field> fields_;
  std::string text_after_;
};

}  // namespace levin::internal

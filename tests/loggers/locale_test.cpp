#include <levin/loggers/csv_logger.h>
#include <levin/plugins/io/state_file.h>

#include "support/checks.h"
#include "support/grouped_digits.h"
#include "support/temp_dir.h"

namespace levin::testing {
namespace {

TEST_CASE("Logs and weights files are the same bytes in any global locale") {
  const auto files = [] {
    const TempDir folder;
    const State weights = State::dict({{"w", torch::arange(1234.0)}});
    for (const int64_t step : {12345, 23456}) {
      CSVLogger logger;
      logger.start({.log_dir = folder.path(), .resume_step = step});
      logger.log_hyperparams(State::dict({{"rate", 1234.5}, {"width", 4096}, {"table", weights}}));
      logger.log_metrics({{"loss", 1234.5}, {"epoch", 1000}}, step);
      logger.finalize("success");
    }
    for (const char* name : {"w.pt", "w.safetensors"}) {
      save_state(weights, folder / name);
      CHECK(load_state(folder / name) == weights);
    }
    return std::vector{read_file(folder / "metrics.csv"), read_file(folder / "hparams.yaml"),
                       read_file(folder / "w.pt"), read_file(folder / "w.safetensors")};
  };
  const auto plain = files();
  const GroupedDigits locale;
  const auto german = files();
  CHECK(german == plain);
  CHECK_THAT(german[0], Has("1000,1234.5,12345"));
  CHECK_THAT(german[1], Has("4096"));
}

}  // namespace
}  // namespace levin::testing

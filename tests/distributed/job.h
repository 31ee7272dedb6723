#pragma once

#include <levin/plugins/training_type/internal/control/socket.h>

#include "support/checks.h"
#include "support/process.h"

#include <sstream>

namespace levin::testing {

using JobVariables = std::map<std::string, std::string>;

/// Options for the program ddp_job, from a command line whose words hold no spaces.
inline ProcessOptions job(const std::string& command_line, JobVariables variables = {},
                          std::filesystem::path directory = {}) {
  std::istringstream words(command_line);
  return {.arguments = {std::istream_iterator<std::string>(words), {}},
          .directory = std::move(directory),
          .time_limit = std::chrono::seconds(60),
          .variables = std::move(variables)};
}

inline std::string free_port() {
  return std::to_string(internal::Socket::listen({.host = "127.0.0.1"}).port());
}

/// What a launcher of plain variables gives a rank.
inline JobVariables plain_rank(int rank, int world_size, const std::string& port) {
  return {{"MASTER_ADDR", "127.0.0.1"},
          {"MASTER_PORT", port},
          {"RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(world_size)}};
}

inline void check_success(const ProcessResult& result,
                          const Catch::Matchers::MatcherBase<std::string>& output) {
  INFO(result.output);
  CHECK(result.exit_code == 0);
  CHECK_THAT(result.output, output);
}

inline void check_failure(const ProcessResult& result,
                          const Catch::Matchers::MatcherBase<std::string>& output) {
  INFO(result.output);
  CHECK(result.exit_code != 0);
  CHECK_THAT(result.output, output);
}

}  // namespace levin::testing

#include <levin/core/internal/process_rank.h>
#include <levin/core/internal/standard_streams.h>
#include <levin/core/messages.h>

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

namespace levin {
namespace {

struct Console {
  std::recursive_mutex mutex;
  MessageRedirect::Handler handler;
  bool status_showing = false;
  std::atomic<int> rank = -1;
};

Console& console() {
  static Console instance;
  return instance;
}

void emit(MessageKind kind, std::string_view text) {
  Console& state = console();
  const std::scoped_lock lock(state.mutex);
  if (state.handler) {
    state.handler(kind, text);
    return;
  }
  if (kind == MessageKind::status) {
    if (!shows_status_line()) return;
    internal::write_to_console(stdout, "\r" + std::string(text) + "\033[K");
    state.status_showing = !text.empty();
    return;
  }
  if (std::exchange(state.status_showing, false)) internal::write_to_console(stdout, "\r\033[K");
  const std::string prefix = kind == MessageKind::warning ? "Warning: " : "";
  internal::write_to_console(kind == MessageKind::report ? stdout : stderr,
                             prefix + std::string(text) + "\n");
}

bool variable_is_nonzero(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && std::strtol(value, nullptr, 10) != 0;
}

}  // namespace

bool internal::is_rank_zero_process() {
  if (const int rank = console().rank; rank >= 0) return rank == 0;
  if (std::getenv("RANK") != nullptr) return !variable_is_nonzero("RANK");
  for (const char* name : {"LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (variable_is_nonzero(name)) return false;
  }
  return true;
}

void internal::set_process_rank(int global_rank) { console().rank = global_rank; }

void internal::any_rank_info(std::string_view text) { emit(MessageKind::info, text); }
void internal::any_rank_warn(std::string_view text) { emit(MessageKind::warning, text); }

void rank_zero_message(MessageKind kind, std::string_view text) {
  if (internal::is_rank_zero_process()) emit(kind, text);
}

void rank_zero_print(std::string_view text) { rank_zero_message(MessageKind::report, text); }
void rank_zero_info(std::string_view text) { rank_zero_message(MessageKind::info, text); }
void rank_zero_warn(std::string_view text) { rank_zero_message(MessageKind::warning, text); }

bool shows_status_line() {
  const std::scoped_lock lock(console().mutex);
  const char* terminal = std::getenv("TERM");
  const bool dumb = terminal != nullptr && std::string_view(terminal) == "dumb";
  return !console().handler && !dumb && isatty(STDOUT_FILENO) == 1;
}

MessageRedirect::MessageRedirect(Handler handler) {
  const std::scoped_lock lock(console().mutex);
  previous_ = std::exchange(console().handler, std::move(handler));
}

MessageRedirect::~MessageRedirect() {
  const std::scoped_lock lock(console().mutex);
  console().handler = std::move(previous_);
}

}  // namespace levin

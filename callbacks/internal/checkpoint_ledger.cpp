#include <levin/callbacks/internal/checkpoint_ledger.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>

#include <algorithm>
#include <span>

namespace levin::internal {
namespace {

bool is_checkpoint_on_disk(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::is_regular_file(path, unreadable);
}

// Empty unless `path` is inside `folder`.
std::filesystem::path path_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  std::filesystem::path relative = path.lexically_normal().lexically_relative(folder);
  return relative.empty() || *relative.begin() == ".." ? std::filesystem::path() : relative;
}

// Only a checkpoint inside the folder is ever adopted, and so removed, whatever a ledger or a journal names.
std::filesystem::path checkpoint_in(const std::filesystem::path& folder, const std::filesystem::path& name) {
  const std::filesystem::path path = (folder / name).lexically_normal();
  const bool found = path_within(path, folder).extension() == ".ckpt" && is_checkpoint_on_disk(path);
  return found ? path : std::filesystem::path();
}

State scores_state(std::span<const ScoredFile> files) {
  State scores = State::dict();
  for (const auto& [path, score] : files) scores.set(path.string(), score);
  return scores;
}

std::vector<ScoredFile> scored_files(const State& scores) {
  std::vector<ScoredFile> files;
  files.reserve(scores.size());
  for (const State& path : scores.keys()) files.emplace_back(path.as_string(), scores[path].as_double());
  return files;
}

}  // namespace

State CheckpointNotes::to_state() const {
  State doomed = State::list();
  for (const Path& path : superseded) doomed.push_back(path.string());
  return State::dict({{"last_model_path", last.string()},
                      {"superseded", doomed},
                      {"strays", scores_state(strays)},
                      {"judged", State::tuple({judged.first, judged.second})},
                      {"deferred", deferred},
                      {"monitor_seen", monitor_seen},
                      {"has_validated", has_validated}});
}

CheckpointNotes CheckpointNotes::from_state(const State& state) {
  CheckpointNotes notes;
  notes.last = state["last_model_path"].as_string();
  notes.superseded.reserve(state["superseded"].size());
  for (const State& path : state["superseded"].values()) notes.superseded.emplace_back(path.as_string());
  if (const State* strays = state.find("strays")) notes.strays = scored_files(*strays);
  notes.judged = {state["judged"][0].as_int(), state["judged"][1].as_int()};
  notes.deferred = state["deferred"].as_bool();
  notes.monitor_seen = state["monitor_seen"].as_bool();
  notes.has_validated = state["has_validated"].as_bool();
  return notes;
}

bool CheckpointLedger::is_on_disk() const {
  return (notes.last.empty() || is_checkpoint_on_disk(notes.last)) &&
         std::ranges::all_of(ranking_, is_checkpoint_on_disk, &ScoredFile::first);
}

void CheckpointLedger::insert(size_t place, const ScoredFile& file) {
  if (ranked_.insert(file.first.native()).second)
    ranking_.insert(ranking_.begin() + static_cast<ptrdiff_t>(place), file);
}

ScoredFile CheckpointLedger::erase(size_t place) {
  ScoredFile file = std::move(ranking_[place]);
  ranking_.erase(ranking_.begin() + static_cast<ptrdiff_t>(place));
  ranked_.erase(file.first.native());
  return file;
}

size_t CheckpointLedger::place_of(const Path& path) const {
  return static_cast<size_t>(std::ranges::find(ranking_, path, &ScoredFile::first) - ranking_.begin());
}

void CheckpointLedger::enter(const ScoredFile& file, const std::function<bool(const ScoredFile&)>& beats,
                             size_t places, Change& change) {
  const auto remove = [&](size_t place) { change.removed.emplace_back(place, erase(place)); };
  if (ranks(file.first)) remove(place_of(file.first));
  while (ranking_.size() >= places) {
    notes.superseded.push_back(ranking_.back().first);
    remove(ranking_.size() - 1);
  }
  const auto place = std::ranges::partition_point(ranking_, std::not_fn(std::cref(beats)));
  insert(static_cast<size_t>(place - ranking_.begin()), file);
  std::erase_if(notes.strays, [&](const ScoredFile& stray) { return stray.first == file.first; });
  change.entered = file.first;
}

void CheckpointLedger::undo(const Change& change) {
  if (ranks(change.entered)) erase(place_of(change.entered));
  std::for_each(change.removed.rbegin(), change.removed.rend(),
                [&](const auto& removed) { insert(removed.first, removed.second); });
  notes = change.notes_before;
}

bool CheckpointLedger::write_journal(const ScoredFile& file) {
  const CheckpointJournal journal = abridged ? whole_ranking() : recent_files();
  const bool is_new = !journal.exists();
  std::vector<CheckpointJournal::Line> lines;
  const auto add = [&](const ScoredFile& entry, int64_t step) {
    lines.push_back({entry.first.lexically_relative(folder), entry.second, step});
  };
  if (is_new && abridged) std::ranges::for_each(ranking_, [&](const ScoredFile& entry) { add(entry, -1); });
  add(file, notes.judged.second);
  if (journal.append(lines)) return true;
  // Earlier checkpoints may need the old journal, and later ones must not trust it.
  if (is_new) {
    journal.remove();
  } else {
    journal_id_ = CheckpointJournal::new_id();
  }
  return false;
}

void CheckpointLedger::read_journal(const CheckpointJournal& journal, bool fills_ranking,
                                    const Resume& resume) {
  const size_t listed = ranking_.size();
  for (const CheckpointJournal::Line& line : journal.read()) {
    const Path path = checkpoint_in(folder, line.name);
    if (path.empty() || ranks(path) || std::ranges::count(notes.strays, path, &ScoredFile::first) > 0)
      continue;
    if (line.step > notes.judged.second) {
      if (resume.from_latest) notes.strays.emplace_back(path, line.score);
    } else if (fills_ranking) {
      insert(ranking_.size(), {path, line.score});
    }
  }
  if (ranking_.size() == listed) return;
  std::ranges::stable_sort(ranking_, {}, [&](const ScoredFile& file) {
    return resume.highest_first ? -file.second : file.second;
  });
}

State CheckpointLedger::to_state(const std::string& monitor) const {
  const bool scored = !monitor.empty() && !ranking_.empty();
  const auto score = [&](size_t place) {
    return scored ? State(torch::scalar_tensor(ranking_[place].second, torch::kDouble)) : State();
  };
  const size_t listed = abridged ? std::min(kMostListedFiles, ranking_.size()) : ranking_.size();
  State state = notes.to_state();
  state.set("monitor", monitor.empty() ? State() : State(monitor));
  state.set("best_model_score", score(0));
  state.set("best_model_path", best().string());
  state.set("dirpath", folder.string());
  state.set("best_k_models", scores_state(std::span(ranking_).first(listed)));
  state.set("kth_best_model_path", ranking_.empty() ? "" : ranking_.back().first.string());
  state.set("kth_value", score(ranking_.size() - 1));
  state.set("journal", journal_id_);
  state.set("abridged", abridged);
  return state;
}

CheckpointLedger CheckpointLedger::from_state(const State& state) {
  CheckpointLedger ledger;
  ledger.folder = state["dirpath"].as_string();
  ledger.notes = CheckpointNotes::from_state(state);
  for (const ScoredFile& file : scored_files(state["best_k_models"]))
    ledger.insert(ledger.ranking_.size(), file);
  if (ledger.ranking_.empty()) ledger.inherited_best_ = state["best_model_path"].as_string();
  if (const State* id = state.find("journal")) {
    ledger.journal_id_ = id->as_int();
    ledger.abridged = state["abridged"].as_bool();
  }
  return ledger;
}

void CheckpointLedger::settle_in(const Path& new_folder, const Resume& resume) {
  const bool same_files = new_folder == folder || !path_within(resume.from, new_folder).empty();
  const auto adopted = [&](const Path& path) {
    return same_files ? checkpoint_in(new_folder, path_within(path, folder)) : Path();
  };
  inherited_best_ = is_checkpoint_on_disk(best()) ? best() : Path();
  notes.last = adopted(notes.last);
  ranked_.clear();
  for (const auto& [path, score] : std::exchange(ranking_, {})) {
    if (const Path found = adopted(path); !found.empty()) {
      insert(ranking_.size(), {found, score});
    } else {
      // Without the files that replaced them, the superseded ones are the best there is.
      notes.superseded.clear();
    }
  }
  for (Path& path : notes.superseded) path = adopted(path);
  std::erase(notes.superseded, Path());
  for (ScoredFile& stray : notes.strays) stray.first = adopted(stray.first);
  std::erase_if(notes.strays,
                [&](const ScoredFile& stray) { return stray.first.empty() || ranks(stray.first); });
  folder = new_folder;

  if (same_files) {
    read_journal(recent_files(), /*fills_ranking=*/false, resume);
    read_journal(whole_ranking(), abridged, resume);
  }
  if (same_files && abridged && !whole_ranking().exists()) {
    rank_zero_warn(str("The hidden file that listed the checkpoints in ", folder.string(),
                       " is gone, so best_k_models() goes on with the best ", kMostListedFiles, " of them."));
  }
  abridged = false;
  if (!same_files || !resume.from_latest || journal_id_ == 0) journal_id_ = CheckpointJournal::new_id();
}

}  // namespace levin::internal

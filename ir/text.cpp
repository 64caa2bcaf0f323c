#include "ir/text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "ir/units.h"

namespace pipefit {
namespace {

// Swapping two neighbours is one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), old = older, row = older;
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), old[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::vector<std::string> split_text(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    std::string piece(text.substr(start, end - start));
    piece.erase(piece.find_last_not_of(" \t") + 1);
    pieces.push_back(piece.erase(0, piece.find_first_not_of(" \t")));
    start = end + 1;
  }
  return pieces;
}

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  const std::string plural = many.empty() ? fmt::format("{}s", one) : std::string(many);
  return fmt::format("{} {}", format_count(count), count == 1 ? one : plural);
}

std::string suggestion(std::string_view word, const std::vector<std::string>& choices) {
  if (choices.empty()) return "There are none.";
  const auto distance = [&](const std::string& choice) {
    return edit_distance(lower_case(word), lower_case(choice));
  };
  const std::string& closest = *std::ranges::min_element(choices, {}, distance);
  if (distance(closest) <= (word.size() + 1) / 3) return fmt::format("Did you mean {}?", closest);
  for (const std::string& choice : choices) {  // As --batch-size for --batch.
    if (word.starts_with(choice + "-") || word.starts_with(choice + "_"))
      return fmt::format("Did you mean {}?", choice);
  }
  return fmt::format("Choose from: {}.", fmt::join(choices, ", "));
}

}  // namespace pipefit

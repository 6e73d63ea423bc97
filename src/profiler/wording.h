// Figures and names as reports print them.
#pragma once

#include <tilecast/profile.h>

#include <span>
#include <string>
#include <string_view>

namespace tilecast {

std::string percent(double share);
/// As in "1.25 ms" or "310 us".
std::string duration(double ms);
/// As in "96 B" or "1.50 MiB".
std::string byte_size(std::int64_t bytes);
/// In quotes, with whatever a terminal would act on escaped.
std::string escaped(std::string_view name);
/// The same without the quotes.
std::string printable(std::string_view text);
/// As in `"conv1" +2`.
std::string first_of(std::span<const std::string> nodes);
/// As in "2x3, 3x4 -> 2x4". Inputs after the first `most` are left out.
std::string signature(std::span<const Dims> shapes, std::size_t most = 16);
/// As in "compute-bound" or "at the memory wall".
std::string headline(Wall wall);
/// Its name, with its algorithm and compute type unless they are the usual ones.
std::string kernel_label(const KernelProfile& kernel);
/// Lines of `text`, broken at spaces, in a column to the right of `label`.
std::string entry(std::string_view label, std::string_view text);

}  // namespace tilecast

// The variables that the manual's C++ takes as given. A page's code goes into given::PAGE.
#pragma once

#include <tilecast/tilecast.h>

#include <cstdint>
#include <iostream>
#include <vector>

namespace tc = tilecast;

namespace given {

inline constexpr std::int64_t length = 16;
inline std::vector<std::int64_t> tokens(length, 1);
inline std::vector<std::uint8_t> pixels(std::size_t{480} * 640 * 3);
inline const tc::Tensor mask = tc::from_blob(std::span(tokens), {1, length});
inline const tc::Tensor types = mask;
inline const tc::Tensor x = tc::ones({1, 3, 32, 32});
inline const tc::Tensor w = tc::ones({8, 3, 3, 3});
inline const tc::Tensor b = tc::ones({8});
inline const tc::NamedTensors inputs{{"input_ids", mask}};
inline const tc::Model model = tc::load("embedding.onnx");

namespace decoding {
inline const tc::Model model = tc::load("gpt2.onnx");
}

}  // namespace given

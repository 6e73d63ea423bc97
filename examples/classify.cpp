// Names what a JPEG or PNG picture shows, with an ImageNet classifier such as ResNet-50.

#include <stb_image.h>
#include <stb_image_resize.h>
#include <tilecast/tilecast.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace tc = tilecast;

namespace {

constexpr int kChannels = 3;
constexpr int kSide = 224;
constexpr std::size_t kPixels = std::size_t{kSide} * kSide;
constexpr std::size_t kShown = 5;

// ImageNet's statistics for red, green and blue, by which the network's training data was scaled.
constexpr std::array<float, kChannels> kMean = {0.485F, 0.456F, 0.406F};
constexpr std::array<float, kChannels> kDeviation = {0.229F, 0.224F, 0.225F};

// The picture's central square, as kSide x kSide interleaved RGB pixels.
std::vector<std::uint8_t> read_picture(const std::string& path) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load(path.c_str(), &width, &height, nullptr, kChannels), stbi_image_free);
  if (!pixels) throw std::runtime_error("can't read " + path + ": " + stbi_failure_reason());

  const int side = std::min(width, height);
  const std::ptrdiff_t top = (height - side) / 2;
  const std::ptrdiff_t left = (width - side) / 2;
  const stbi_uc* corner = pixels.get() + (top * width + left) * kChannels;
  std::vector<std::uint8_t> square(kPixels * kChannels);
  if (stbir_resize_uint8(corner, side, side, width * kChannels, square.data(), kSide, kSide,
                         kSide * kChannels, kChannels) == 0) {
    throw std::runtime_error("can't resize " + path);
  }
  return square;
}

// One plane for each colour, scaled as in training.
std::vector<float> to_planes(std::span<const std::uint8_t> rgb) {
  std::vector<float> planes(rgb.size());
  for (std::size_t channel = 0; channel < kChannels; ++channel) {
    for (std::size_t pixel = 0; pixel < kPixels; ++pixel) {
      const float value = static_cast<float>(rgb[pixel * kChannels + channel]) / 255;
      planes[channel * kPixels + pixel] = (value - kMean[channel]) / kDeviation[channel];
    }
  }
  return planes;
}

std::vector<std::string> read_labels(const std::filesystem::path& path, std::size_t count) {
  std::ifstream file(path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  if (labels.size() != count) {
    throw std::runtime_error("expected " + std::to_string(count) + " labels in " + path.string() +
                             ", found " + std::to_string(labels.size()));
  }
  return labels;
}

// Prints the likeliest classes with their softmax probabilities.
void print_best(std::span<const float> logits, std::span<const std::string> labels) {
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](auto a, auto b) { return logits[a] > logits[b]; });

  const auto odds = [&](std::size_t index) { return std::exp(logits[index] - logits[order[0]]); };
  float total = 0;
  for (const std::size_t index : order) total += odds(index);

  order.resize(std::min(kShown, order.size()));
  for (const std::size_t index : order) {
    std::cout << std::fixed << std::setprecision(1) << std::setw(5) << 100 * odds(index) / total
              << "%  " << labels[index] << '\n';
  }
}

void classify(const std::string& model_path, const std::string& picture_path) {
  std::vector<float> planes = to_planes(read_picture(picture_path));

  const tc::Model model = tc::load(model_path);
  const tc::Tensor image = tc::from_blob(std::span(planes), {1, kChannels, kSide, kSide});
  const auto outputs = model.run({{"pixel_values", image}});
  const tc::Tensor& logits = outputs.at("logits");

  const auto classes = static_cast<std::size_t>(logits.numel());
  const auto labels_path = std::filesystem::path(model_path).replace_extension(".labels.txt");
  print_best({logits.data<float>(), classes}, read_labels(labels_path, classes));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: classify MODEL.onnx PICTURE\n";
    return EXIT_FAILURE;
  }
  try {
    classify(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "classify: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

// Reads a model with libprotobuf, and runs what that writes back: program MODEL INPUT OUTPUT
#include <tilecast/tilecast.h>

#include <fstream>
#include <iostream>

#include "onnx.pb.h"

namespace tc = tilecast;

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  onnx::ModelProto proto;
  std::ifstream file(argv[1], std::ios::binary);
  if (!proto.ParseFromIstream(&file)) return 1;
  std::cout << "IR " << proto.ir_version() << "\n";

  const std::string bytes = proto.SerializeAsString();
  const tc::Model model = tc::load(std::as_bytes(std::span(bytes)));
  const auto outputs = model.run({{"image", tc::load_npy(argv[2])}});
  tc::save_npy(argv[3], outputs.at(model.outputs()[0].name));
}

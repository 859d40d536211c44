// A network's gradient against differences of its loss, on sizes that fill no vector.
#include <random>

#include "check.hpp"
#include "nearwise/kernels/network.hpp"

namespace nearwise::testing {

void test_network() {
  constexpr Index kRows = 103;
  const std::vector<Row> columns{0, 0, 1, 2, 2};
  const Architecture shape{5, 7, 3, 3, columns.data()};
  std::mt19937 random(kRows);
  const auto uniform = [&](Index count) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(random() % 2001) / 1000 - 1;
    return values;
  };
  const std::vector<double> features = uniform(kRows * 5);
  const std::vector<double> centre = uniform(5);
  const std::vector<double> targets = uniform(kRows);
  const std::vector<double> dropout = uniform(kRows * 7);
  std::vector<double> parameters = uniform(shape.size());
  const std::vector<Row> groups = listed({nullptr, kRows});
  std::vector<Row> labels(kRows);
  for (Row& label : labels) label = static_cast<Row>(random() % 3);

  for (const bool has_classes : {true, false}) {
    const Examples<double> examples{{features.data(), kRows, 5},
                                    centre.data(),
                                    groups.data(),
                                    has_classes ? labels.data() : nullptr,
                                    has_classes ? nullptr : targets.data()};
    const Pass<double> pass{{nullptr, kRows}, 99, has_classes ? 0 : 50, dropout.data(), 1e-3};
    std::vector<double> gradient(shape.size());
    network_loss(shape, parameters.data(), examples, pass, gradient.data());
    for (Index at = 0; at < shape.size(); at += 5) {
      const auto loss_after = [&](double change) {
        parameters[at] += change;
        return network_loss<double>(shape, parameters.data(), examples, pass, nullptr);
      };
      const double above = loss_after(1e-7);
      CHECK(close(gradient[at], (above - loss_after(-2e-7)) / 2e-7, 1e-5));
      parameters[at] += 1e-7;
    }
  }
}

}  // namespace nearwise::testing

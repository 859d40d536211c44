// The energy rule: how much LMNN's loss would rise if a query joined each class.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// `margins` has each point's 1 + squared distance to each target, or -inf. A query takes as many
// targets as it has columns; a class with fewer points has its terms scaled up to that number.
// `energies` has a row for each query and a column for each label.
template <class T>
void class_energies(Matrix<const T> points, const Row* labels, Matrix<const T> margins,
                    Matrix<const T> queries, double push_weight, Matrix<double> energies,
                    const Team& team);

}  // namespace nearwise

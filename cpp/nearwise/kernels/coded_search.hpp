// Search through the int8 filter: items that its bound cannot rule out are measured exactly.
#pragma once

#include "nearwise/kernels/search_task.hpp"
#include "nearwise/sweep/codes.hpp"

namespace nearwise {

// Gives up on a query that needs more than `budget` items measured, and returns those queries.
template <class T>
std::vector<Row> coded_search(const Codes<T>& codes, const SearchTask<T>& task,
                              const std::vector<Row>& queries, Index budget, const Team& team);

}  // namespace nearwise

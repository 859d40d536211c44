// Search through the int8 filter: items that its bound cannot rule out are measured exactly.
#pragma once

#include "nearwise/kernels/search_task.hpp"
#include "nearwise/sweep/codes.hpp"

namespace nearwise {

// Gives up on a query that needs more than `budget` items measured, and returns those queries.
template <class T>
std::vector<Row> coded_search(const Codes<T>& codes, const SearchTask<T>& task, Selection queries,
                              Index budget, const Team& team);

// The same where the queries are the items and their copies: a self-join, which scans a pair once.
template <class T>
std::vector<Row> coded_join(const Codes<T>& codes, const SearchTask<T>& task, Index budget,
                            const Team& team);

}  // namespace nearwise

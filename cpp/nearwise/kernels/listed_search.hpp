// Search among a short list of items, read where they lie. It builds nothing, so it suits few
// queries under a mask that keeps few rows.
#pragma once

#include "nearwise/kernels/search_task.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise {

template <class T>
void listed_search(const SearchTask<T>& task, Selection queries, const std::vector<Row>& items,
                   const Team& team);

}  // namespace nearwise

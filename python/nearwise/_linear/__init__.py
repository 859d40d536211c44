"""The learners of a linear map, a file or a folder for each method."""

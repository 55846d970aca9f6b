// A folder of pictures, with a folder for each class.
#pragma once

#include "train/data/Columns.h"

namespace gradc::data {

/// Whether it is a folder, or a file that is named as a picture.
bool holdsPictures(const std::string &path);

/// The pictures, and their labels if they have any. It settles the layout's preprocessing and
/// classes as readColumns() does.
Arrays readPictures(const std::string &path, const TableRequest &request,
                    const PictureOptions &options, TableLayout &layout,
                    std::vector<std::string> &notes);

} // namespace gradc::data

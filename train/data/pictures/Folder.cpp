#include "train/data/pictures/Folder.h"

#include "runtime/platform/Paths.h"
#include "train/data/Text.h"
#include "train/data/pictures/Pictures.h"

#include <algorithm>
#include <set>

namespace gradc::data {
namespace {

using namespace rt;
namespace fs = std::filesystem;

constexpr int deepestFolder = 32;

bool isAmong(const std::string &name, std::initializer_list<std::string_view> known) {
  return std::ranges::find(known, foldCase(name)) != known.end();
}

bool isNamedAsPicture(const fs::path &path) {
  return isAmong(textOf(path.extension()), {".jpg", ".jpeg", ".jpe", ".jfif", ".png"});
}

/// What an operating system or a tool keeps for itself.
bool isHidden(const std::string &name) {
  return name.starts_with('.') || isAmong(name, {"__macosx", "@eadir", "thumbs.db", "desktop.ini"});
}

struct Listing {
  /// Within the folder, in byte order.
  std::vector<std::string> pictures;
  std::vector<std::string> inOtherFormats, strays;
};

Listing list(const fs::path &folder) try {
  Listing found;
  for (fs::recursive_directory_iterator at(folder, fs::directory_options::follow_directory_symlink);
       at != fs::end(at); ++at) {
    std::string name = textOf(at->path().lexically_relative(folder));
    std::ranges::replace(name, static_cast<char>(fs::path::preferred_separator), '/');
    if (isHidden(textOf(at->path().filename()))) {
      at.disable_recursion_pending();
    } else if (at->is_directory()) {
      if (at.depth() >= deepestFolder)
        fail(GRADC_INVALID_FILE, "'", textOf(at->path()), "' lies more than ", deepestFolder,
             " folders deep: remove the link that leads in a circle");
    } else if (isNamedAsPicture(at->path())) {
      found.pictures.push_back(name);
    } else {
      const bool isPicture = isAmong(textOf(at->path().extension()),
                                     {".avif", ".bmp", ".gif", ".heic", ".tif", ".tiff", ".webp"});
      (isPicture ? found.inOtherFormats : found.strays).push_back(name);
    }
  }
  for (auto *names : {&found.pictures, &found.inOtherFormats, &found.strays})
    std::ranges::sort(*names);
  return found;
} catch (const fs::filesystem_error &error) {
  fail(GRADC_IO_ERROR, "cannot list '", textOf(folder), "': ", error.what());
}

/// Empty for a picture that lies in no folder of its own.
std::string classOf(const std::string &name) {
  const size_t slash = name.find('/');
  return slash == std::string::npos ? "" : composed(name.substr(0, slash));
}

const InputSpec &inputForPictures(const TableRequest &request, const std::string &path) {
  std::vector<const InputSpec *> fitting;
  for (const InputSpec &input : request.inputs)
    if (request.assignedInput.empty()
            ? !input.lossOnly && !input.optional && input.name != request.labelInput
            : input.name == request.assignedInput)
      fitting.push_back(&input);
  if (fitting.size() != 1)
    fail(GRADC_INVALID_ARGUMENT, "say which input takes the pictures in '", path,
         "', as INPUT=", path);
  return *fitting.front();
}

void requireClasses(const std::set<std::string> &names, const std::string &path) {
  if (std::ranges::all_of(names, [](const std::string &name) {
        return isAmong(name,
                       {"train", "training", "test", "testing", "val", "valid", "validation"});
      }))
    fail(GRADC_INVALID_ARGUMENT, "the folders in '", path,
         "' are parts of a data set, and no "
         "classes: give one of them, such as '",
         textOf(pathOf(path) / pathOf(*names.begin())), "'");
  if (names.size() < 2)
    fail(GRADC_INVALID_DATA, "'", path, "' has pictures of one class only, ",
         inQuotes(*names.begin()), ": give the folder that has a folder for each class");
}

Array labelsOf(const std::string &path, std::span<const std::string> pictures,
               std::span<const std::string> classes) {
  const auto labels = std::make_shared<std::vector<int64_t>>();
  auto found = classes.begin();
  for (const std::string &picture : pictures) {
    const std::string name = classOf(picture);
    found = *found == name ? found : std::ranges::find(classes, name);
    if (found == classes.end())
      fail(GRADC_INVALID_DATA, "the folder ", inQuotes(name), " in '", path,
           "' is not among the classes of the training data: ", listed(classes));
    labels->push_back(found - classes.begin());
  }
  return {.label = concat("the folders in '", path, "'"),
          .type = GRADC_INT64,
          .shape = {std::ssize(*labels)},
          .data = std::as_bytes(std::span(*labels)),
          .owner = labels};
}

void compareWithModel(const InputSpec &labels, int64_t classes, const std::string &path,
                      std::vector<std::string> &notes) {
  if (!labels.indexLimit || *labels.indexLimit == classes)
    return;
  const std::string text = concat("'", path, "' has ", classes, " classes, and the model has ",
                                  *labels.indexLimit, ": compile with --classes ", classes);
  if (classes > *labels.indexLimit)
    fail(GRADC_INVALID_DATA, text);
  notes.push_back("warning: " + text);
}

void noteLeftOut(std::string_view lead, std::span<const std::string> names, std::string_view why,
                 const std::string &path, std::vector<std::string> &notes) {
  if (!names.empty())
    notes.push_back(concat(lead, "leaving out ", inQuotes(names.front()),
                           names.size() == 1 ? "" : concat(" and ", names.size() - 1, " more"),
                           " in '", path, "': ", why));
}

} // namespace

bool holdsPictures(const std::string &path) {
  std::error_code missing;
  return fs::is_directory(pathOf(path), missing) ||
         (isNamedAsPicture(pathOf(path)) && rt::isPresent(path));
}

Arrays readPictures(const std::string &path, const TableRequest &request,
                    const PictureOptions &options, TableLayout &layout,
                    std::vector<std::string> &notes) {
  const bool isFolder = fs::is_directory(pathOf(path));
  Listing found = isFolder ? list(pathOf(path)) : Listing{{textOf(pathOf(path).filename())}};
  if (found.pictures.empty())
    fail(GRADC_INVALID_FILE, "the folder '", path,
         "' has no JPEG or PNG file: give a folder of "
         "pictures, or a file of tensors");
  noteLeftOut("", found.strays, "no picture", path, notes);
  noteLeftOut("warning: ", found.inOtherFormats, "only JPEG and PNG are read", path, notes);

  std::set<std::string> classes;
  std::vector<std::string> loose;
  for (const std::string &name : found.pictures)
    if (classOf(name).empty())
      loose.push_back(name);
    else
      classes.insert(classOf(name));
  const auto labels = std::ranges::find(request.inputs, request.labelInput, &InputSpec::name);
  const bool takesLabels = labels != request.inputs.end() && labels->takesClassNames;
  const auto isKnown = [&](const std::string &name) { return classes.contains(name); };
  // Pictures that are not for training may lie in any folders, and then have no labels.
  const bool hasLabels =
      takesLabels && (request.isTrainingData || std::ranges::any_of(layout.classes, isKnown));
  if (takesLabels && request.isTrainingData && classes.empty())
    fail(GRADC_INVALID_DATA, "the pictures in '", path,
         "' have no classes: give a folder that has a "
         "folder for each class, or ",
         labels->name, "=FILE");

  Arrays arrays;
  if (hasLabels) {
    noteLeftOut("warning: ", loose, "in no class's folder", path, notes);
    std::erase_if(found.pictures, [](const std::string &name) { return classOf(name).empty(); });
    if (layout.classes.empty()) {
      requireClasses(classes, path);
      layout.classes.assign(classes.begin(), classes.end());
    }
    arrays[labels->name] = labelsOf(path, found.pictures, layout.classes);
    if (request.isTrainingData)
      compareWithModel(*labels, std::ssize(layout.classes), path, notes);
  }
  const InputSpec &input = inputForPictures(request, path);
  layout.pictures = choosePreprocessing(options, layout.pictures, input);
  notes.push_back(concat(found.pictures.size(),
                         found.pictures.size() == 1 ? " picture" : " pictures",
                         arrays.empty() ? "" : concat(" of ", classes.size(), " classes"), " in '",
                         path, "': ", layout.pictures.describe()));
  const auto pictures = std::make_shared<Pictures>(
      isFolder ? path : textOf(pathOf(path).parent_path()), std::move(found.pictures),
      layout.pictures, hasChannelsLast(input));
  arrays[input.name] = {.label = concat("the pictures in '", path, "'"),
                        .shape = pictures->shapeOf(pictures->names.size()),
                        .pictures = pictures};
  return arrays;
}

} // namespace gradc::data

# Read the tables of a fit that curvemix saved. This needs neither Python nor any package.

# A named list of data frames, as fit.tables() gives them.
read_curvemix <- function(path) {
  members <- tryCatch(utils::unzip(path, list = TRUE)$Name, error = function(error) NULL)
  if (!all(c("curvemix.json", "tables.csv") %in% members)) {
    stop(path, " is not a saved curvemix fit, or is damaged.", call. = FALSE)
  }
  connection <- unz(path, "curvemix.json")
  on.exit(close(connection))
  manifest <- paste(readLines(connection, warn = FALSE), collapse = "")
  if (!isTRUE(as.numeric(sub('.*"version": *([0-9]+).*', "\\1", manifest)) <= 3)) {
    stop(path, " has a newer format. Use the read_curvemix of a later release.", call. = FALSE)
  }

  read_cells <- function(member) {
    utils::read.csv(
      unz(path, member), colClasses = "character", na.strings = "", encoding = "UTF-8",
      blank.lines.skip = FALSE
    )
  }
  text <- function(cells) sub("^'", "", cells)
  convert <- list(number = as.numeric, integer = as.numeric, logical = as.logical, text = text)
  index <- read_cells("tables.csv")
  read_table <- function(name) {
    own <- index[index$table == name, ]
    table <- read_cells(paste0("tables/", name, ".csv"))
    table[] <- Map(function(cells, type) convert[[type]](cells), table, own$type)
    stats::setNames(table, text(own$column))
  }
  sapply(unique(index$table), read_table, simplify = FALSE)
}

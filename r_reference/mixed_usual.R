# What an R user would call for a functional mixed model: pffr with s(group, bs = "re") terms.
#
# Arguments
#   y, curve, time  one element per observation; `curve` is its row of x, counted from 1
#   x               (curves x columns) design, without the intercept
#   constant        one flag per column of x: is its coefficient constant over time?
#   intercept       add an intercept curve?
#   random          a list of random terms, each with every curve's `groups`, and `slope` or NULL
#   at              the times at which to evaluate the coefficients
#
# Value: `estimate`, (times x terms) with any intercept first, and `r_function`.
mixed_usual <- function(y, curve, time, x, constant, intercept, random, at) {
  fixed <- sprintf("x%d", seq_len(ncol(x)))
  frame <- data.frame(id = seq_len(nrow(x)))
  for (j in seq_along(fixed)) frame[[fixed[j]]] <- x[, j]
  terms <- c(if (intercept) "1" else "0", sprintf(c("%s", "c(%s)")[1 + constant], fixed))
  for (j in seq_along(random)) {
    frame[[paste0("g", j)]] <- factor(random[[j]]$groups)
    frame[[paste0("z", j)]] <- as.vector(random[[j]]$slope)
    slope <- if (is.null(random[[j]]$slope)) "" else paste0(", z", j)
    terms <- c(terms, sprintf("s(g%d%s, bs = 're')", j, slope))
  }
  long <- data.frame(.obs = curve, .index = time, .value = y)
  settings <- list(stats::reformulate(terms, "Y"), data = quote(frame), ydata = quote(long),
                   algorithm = "bam", method = "fREML", discrete = TRUE)
  pffr <- refund::pffr
  # From refund 0.1-40 the default spends time on a sandwich, which is not needed here.
  if ("sandwich" %in% names(formals(pffr))) settings$sandwich <- "none"
  fit <- do.call("pffr", settings)

  class(fit) <- setdiff(class(fit), "pffr")
  grouped <- Filter(function(smooth) any(grepl("^g[0-9]", smooth$term)), fit$smooth)
  for (smooth in grouped) fit$coefficients[smooth$first.para:smooth$last.para] <- 0
  curve_at <- function(column) {
    new <- frame[rep(1, length(at)), , drop = FALSE]
    new$yindex.vec <- as.vector(at)
    for (name in fixed) new[[name]] <- as.numeric(name == column)
    as.vector(mgcv::predict.bam(fit, new))
  }
  baseline <- curve_at("")
  slopes <- lapply(fixed, function(name) curve_at(name) - baseline)
  list(estimate = do.call(cbind, c(if (intercept) list(baseline), slopes)),
       r_function = if (length(random)) "refund::pffr (re, discrete)" else "refund::pffr (discrete)")
}

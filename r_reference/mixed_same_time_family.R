# A family's curve predictors: "Binary and count curves with a curve predictor" in
# docs/fmm-mathematics.md.
#
# Arguments
#   stage, model, theta   the working model over all times, factorised, and its fixed coefficients
#   family    as in mixed_summary.R. `family$refit` has each time's `cell`, and marks the user's
#             `columns` that hold a curve predictor.
#
# Value: the `move` in theta, and a function from a grouping and its influence on theta to its
# `influence` on the moved coefficients.

family_at_same_time <- function(stage, model, theta, data, family) {
  cell <- c(family$refit$cell)
  size <- max(cell)
  terms <- model$terms
  in_cells <- weighted_columns(utils::modifyList(data, list(fixed = seq_len(size),
                                                            random = seq_len(size))))
  factors <- cell_factors(model, theta, data, cell)
  used <- !duplicated(cell[data$point] + size * data$curve)
  hidden <- unseen_in_cells(data, cell, used)
  spread <- kronecker(diag(ncol(data$x)), mean_basis(data, cell))
  # (observations x slots)
  slots <- by_group(cbind(1, data$channels), data$curve)
  slots <- t(Matrix::KhatriRao(t(slots), t(indicators(cell[data$point]))))
  root <- sqrt(stage$given)[data$curve]
  response <- stage$response
  fixed <- fixed_at_points(data, matrix(theta, ncol = ncol(data$x))) + offsets(data)
  penalty <- c(family$penalty)
  free <- as.matrix(model$seen)

  added <- numeric(length(data$y))
  for (pass in 1:500) {
    mean <- response$family$linkinv(fixed + added)
    slope <- response$family$mu.eta(fixed + added)
    # The observed curvature over the expected one.
    excess <- weight_slope(family, mean, 1) - weight_slope(family, mean, 2)
    ratio <- pmax(1 + excess * (response$y / mean - 1), 1e-6)
    weights <- used * response$w / root^2 * ratio * slope^2 / response$family$variance(mean)
    working <- added + (response$y - mean) / slope / ratio
    fitted_to <- function(y) {
      sums <- stretch_sums(data, indicators(cell), root * y, weights)
      factorised(mixed_equations(sums, in_cells, terms, hidden), factors)
    }
    plain <- fitted_to(working)
    variance <- Matrix::colSums(gathered_by(plain, t(slots %*% plain$D[, plain$z]))^2)
    shifted <- fitted_to(working - variance / 2 * weight_slope(family, mean, 2))
    information <- as.matrix(fixed_information(shifted))
    normal <- base::crossprod(spread, information %*% spread) + diag(penalty)
    inverse <- matrix_power(free %*% normal %*% free, -1)
    step <- inverse %*% (base::crossprod(spread, information %*% solution(shifted)[shifted$x]) -
                           penalty * c(theta))
    own <- c(spread %*% step)
    change <- as.vector(slots %*% (plain$D %*% c(predictions(plain, own), own))) / root - added
    if (sum(weights * change^2) < 1e-10) break
    added <- added + change * min(0.7, 2 / max(abs(change)))
  }
  if (pass == 500) stop("the fit at each time did not converge")

  follow <- following(model, data, c(family$refit$columns))
  scores <- unit_scores(shifted, own)
  list(move = c(follow %*% step), influence = function(grouping, joint) {
    joint + base::tcrossprod(scores(grouping) %*% spread %*% inverse - joint, follow)
  })
}

# F: it keeps a step in the user's `columns`, and takes the others to their optimum given that.
following <- function(model, data, columns) {
  normal <- as.matrix(crossprod(model$RX))
  size <- length(data$fixed)
  if (all(columns)) return(diag(nrow(normal)))
  others <- kronecker(base::solve(data$transform)[, !columns, drop = FALSE], diag(size))
  varying <- c(outer(seq_len(size) == 1, !data$constant[!columns], `|`))
  others <- qr.Q(qr(others[, varying, drop = FALSE], LAPACK = TRUE))
  pulls <- base::crossprod(others, normal)
  diag(nrow(normal)) - others %*% base::solve(pulls %*% others, pulls)
}

# For each term, a root of its reported covariance at the middle time of each cell.
cell_factors <- function(model, theta, data, cell) {
  middles <- tapply(seq_along(cell), cell, function(at) floor(mean(at)))
  basis <- data$basis[middles, data$random, drop = FALSE]
  moments <- second_moments(model, predictions(model, theta, rowSums(model$g)), 1)
  Map(moments, model$terms, f = function(moment, term) {
    covariances <- at_equal_times(moment, basis)
    Reduce(`+`, lapply(seq_along(middles), function(j) {
      kronecker(matrix_power(matrix(covariances[j, ], ncol(term$z)), 1 / 2),
                diag(as.numeric(seq_along(middles) == j), length(middles)))
    }))
  })
}

# A linear mixed model in each cell of time: "Curve predictors" in docs/fmm-mathematics.md. All cells
# share the residual variance and the covariance of the random effects, and nothing else.
#
# The arguments are as in mixed_summary.R, and `fit$cell` is each time's cell. R searches for the
# covariance from its own start.
#
# Value: as in mixed_summary.R. `first` has the criterion, noise_variance, rank, (cells x columns)
# coefficients, (cells x columns x columns) covariance, and for each term its `covariances` and
# (groups x r x cells) `effects`.

source("mixed_summary.R", local = TRUE)
source("mixed_dropout.R", local = TRUE)

mixed_same_time <- function(data, terms, fit, settings, report) {
  cell <- c(fit$cell)
  size <- max(cell)
  rows <- mean_basis(data, cell)
  y <- c(data$y) - offsets(data) - fixed_at_points(data, fit$pilot)
  sums <- stretch_sums(data, indicators(cell), y)
  in_cells <- utils::modifyList(data, list(fixed = seq_len(size), random = seq_len(size)))
  equations <- mixed_equations(sums, in_cells, terms, unseen_in_cells(data, cell))
  space <- covariance_space(list(random = 1), terms, NULL)
  model_at <- function(parameters) factorised(equations,
                                              lapply(space$factors(parameters), alike, size))
  best <- search_cells(function(parameters) profiled(model_at(parameters), length(y),
                                                     fit$reml)$criterion, space)
  model <- model_at(best)
  found <- profiled(model, length(y), fit$reml)

  # From the basis' coefficients to the cells'.
  spread <- Matrix::kronecker(Matrix::Diagonal(ncol(data$x)), sparse(rows))
  weighted <- model
  if (!is.null(data$weights)) {
    own <- stretch_sums(data, indicators(cell), weighted_response(data, y))
    own <- mixed_equations(own, weighted_columns(in_cells), terms, unseen_in_cells(data, cell))
    weighted <- factorised(own, model$factors)
  }
  information <- fixed_information(weighted)
  continued <- completion(sums, data, terms, space$factors(best))
  step <- solution(weighted)[model$x] + continued$move
  problem <- smoothing_problem(crossprod(spread, information %*% spread), fit$pilot,
                               as.vector(crossprod(spread, information %*% step)))
  ceiling <- fosr_ceiling(data, y, fit$pilot, settings)
  fits <- two_fits(problem, settings, found$noise, ceiling * problem$information)
  step_of <- function(own) c(rows %*% (own$theta - fit$pilot))

  scores <- unit_scores(weighted, step_of(fits$light) - continued$move)
  added <- function(own) as.matrix(continued$influence(own) %*% information)
  inverse <- fits$light$inverse()
  # Each cell's share of each window.
  counts <- tabulate(data$point)
  shares <- as.matrix(crossprod(indicators(cell),
      counts * triangles(report$layout$nodes, data$time))) / c(rowsum(counts, cell))
  units <- sampled(groupings(terms, data$units),
                   function(own) as.matrix((scores(own) + added(own)) %*% spread) %*% inverse,
                   function(own) {
    cells <- stretch_information(sums, weighted_columns(data), terms[own$inside],
                                 space$factors(best)[own$inside], own$units)
    windows <- matrix(unlist(cells), ncol = size) %*% shares
    lapply(seq_len(ncol(windows)), function(j) matrix(windows[, j], max(own$units)))
  }, data$weights)
  fits <- with_surfaces(fits, units, identity, data, NULL, ceiling, settings)
  first <- units$samples[[1]]
  local <- if (length(units$samples) == 1) {
    in_bins(data, fits$light$theta - colSums(first$influence), widened(first, fits$added), report$layout)
  }

  moments <- blup_moments(model, predictions(model, step_of(fits$estimate)), data, cell)
  reported <- scaled_to_each_time(moments, data, terms, fits$estimate$theta, fit$stretch,
                                  found$noise, report$layout$path)
  c(summarised(data, fits, units, identity, NULL, local, settings, report),
    list(noise_variance = found$noise,
         variances = mean_variances(reported, data, terms, report$random),
         counts = c(length(y), length(best)),
         first = cell_estimates(model, found, space$factors(best), rows %*% fit$pilot,
                                solution(model)[model$x])))
}

search_cells <- function(criterion, space) {
  field <- function(name) unlist(space$each(name))
  first <- common_scale(criterion, field("start"), field("scaled"))
  if (length(first) == 1) return(stats::optimize(criterion, c(0, 3 * first), tol = 1e-7)$minimum)
  search_minimum(criterion, first, field("lower"), field("upper"), field("scaled"), FALSE, 1e-6)
}

# The projector onto the (cell, column) coefficients that a cell's points cannot see.
unseen_in_cells <- function(data, cell, used = TRUE) {
  x <- used * at_points(data, data$x, data$more)
  products <- rowsum(row_kronecker(x, x), cell[data$point])
  blocks <- lapply(seq_len(max(cell)), function(j) {
    parts <- eigen(matrix(products[j, ], ncol(x)), symmetric = TRUE)
    base::tcrossprod(parts$vectors[, parts$values < 1e-8 * max(products), drop = FALSE])
  })
  by_column <- c(base::t(matrix(seq_len(ncol(x) * max(cell)), ncol(x))))
  Matrix::drop0(Matrix::bdiag(blocks))[by_column, by_column]
}

# For each term, the mean product of its BLUPs, joined over time and put in the random basis.
blup_moments <- function(model, effects, data, cell) {
  chosen <- evenly(seq_along(data$time), 2 * max(cell, length(data$random)))
  back <- projector(data$basis[chosen, data$random, drop = FALSE])
  centres <- c(tapply(data$time[data$point], cell[data$point], mean))
  lapply(seq_along(model$terms), function(j) {
    curves <- joined(centres, matrix(effects[model$owner == j], max(cell)), data$time[chosen])
    u <- matrix(back %*% curves, ncol = max(model$terms[[j]]$groups))
    base::tcrossprod(u) / ncol(u)
  })
}

cell_estimates <- function(model, found, roots, pilot, step) {
  inverse <- found$noise * fixed_inverse(model)
  effects <- predictions(model, step)
  blocks <- lapply(seq_len(nrow(pilot)), function(j) {
    own <- positions(j, nrow(pilot), length(pilot))
    inverse[own, own]
  })
  list(criterion = found$criterion, noise_variance = found$noise, rank = model$rank,
       coefficients = matrix(as.vector(model$seen %*% c(pilot)) + step, nrow(pilot)),
       covariance = array(base::t(matrix(unlist(blocks), ncol = nrow(pilot))),
                          c(dim(pilot), ncol(pilot))),
       covariances = lapply(roots, function(root) found$noise * base::tcrossprod(root)),
       effects = lapply(seq_along(roots), function(j) {
         aperm(array(effects[model$owner == j],
                     c(nrow(pilot), nrow(roots[[j]]), max(model$terms[[j]]$groups))))
       }),
       r_function = "Matrix::Cholesky")
}

# ggmlR enters itself in each framework's registry when both are loaded, and never loads one. A hook
# must be a function of the namespace: mlr3's extensions ask every hook for its package.
frameworks <- function() {
  list(
    mlr3 = list(register = register_learners, unregister = unregister_learners),
    parsnip = list(register = register_engine, unregister = unregister_engine)
  )
}

attach_frameworks <- function() {
  for (package in names(frameworks())) {
    register <- frameworks()[[package]]$register
    setHook(packageEvent(package, "onLoad"), register)
    if (isNamespaceLoaded(package)) try(register()) # as R runs a hook: ggmlR loads regardless
  }
}

detach_frameworks <- function() {
  for (package in names(frameworks())) {
    framework <- frameworks()[[package]]
    event <- packageEvent(package, "onLoad")
    setHook(event, Filter(\(hook) !identical(hook, framework$register), getHook(event)), "replace")
    if (isNamespaceLoaded(package)) framework$unregister()
  }
}

# A release's example plugins bring tests of their own, which run in a process of their own.
collect_ignore_glob = ["*/examples/*", "upgraded/*"]

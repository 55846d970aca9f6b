# cpack reads this. Whether dpkg-shlibdeps lists a library that another one implies depends on the
# order of a Perl hash, so packages would differ from run to run.
set(ENV{PERL_HASH_SEED} 0)

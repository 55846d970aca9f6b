"""Each module here is a program that trains a prepared folder as `gradc bench --turns` does.

They import no more than they need, since their memory is measured.
"""

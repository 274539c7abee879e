"""The DALI backend.

read stage ► prefetcher ► external_source ► decoder ► our operator ► DALIGenericIterator
"""

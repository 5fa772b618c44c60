"""Serves the regions in world.db with Django REST framework, by its cursor pagination."""

import logging
import sys

import django
from django.conf import settings
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "world.db"}},
    REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None},
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
)
django.setup()
logging.disable(logging.INFO)


def regions_view():
    # These read the settings when they are imported.
    from django.db import models
    from rest_framework import generics, pagination, renderers, serializers

    class Region(models.Model):
        code = models.TextField(primary_key=True)
        name = models.TextField()
        updated = models.TextField()

        class Meta:
            app_label = "world"
            db_table = "regions"

    class Serializer(serializers.ModelSerializer):
        class Meta:
            model = Region
            fields = "__all__"

    class Pagination(pagination.CursorPagination):
        ordering = "code"
        page_size = 700

    return generics.ListAPIView.as_view(
        queryset=Region.objects.all(),
        serializer_class=Serializer,
        pagination_class=Pagination,
        renderer_classes=[renderers.JSONRenderer],
    )


urlpatterns = [path("api/regions/", regions_view())]

run("127.0.0.1", int(sys.argv[1]), get_wsgi_application(), threading=True)

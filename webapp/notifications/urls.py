from django.urls import path

from webapp.notifications import views

app_name = "notifications"
urlpatterns = [
    path("account/notifications", views.manage_targets, name="targets"),
    path("account/notifications/services", views.set_allowed_services, name="services"),
    path("account/notifications/<int:target_id>/test", views.send_test_message, name="test"),
    path("account/notifications/<int:target_id>/delete", views.delete_target, name="delete"),
    path("runs/<int:run_id>/status", views.get_run_status, name="run_status"),
]
